# A fuller maintenance model: two hidden parts, a known duty, three sensors and two decisions a step.
# pump_log.csv holds eight weeks of this pump's history.
name: pump
description: A pump with a hidden bearing and seal, weekly readings, and an oil sample that must be paid for.
discount: 0.95                  # for each week

parameters:                     # try other values with --set, as in --set sample_cost=40
  breakdown_cost: 900
  repair_cost: 150
  replacement_cost: 400
  sample_cost: 8

decisions:                      # each week takes one option from each
  maintain: {options: [none, repair, replace], default: none}
  inspect: {options: [no, yes], default: no}

state:
  load:
    values: [low, high]
    observed: true              # the operator sees it, so it needs no sensor
    initial: low
    next:
      - {if: {load: low}, then: [0.8, 0.2]}
      - {if: {load: high}, then: [0.4, 0.6]}
  bearing:
    values: [good, worn, failed]
    initial: {good: 0.95, worn: 0.04, failed: 0.01}
    next:                       # order matters: put the exceptions on top
      - {if: {maintain: replace}, then: good}
      - {if: {maintain: repair, bearing: [good, worn]}, then: {good: 0.9, worn: 0.1}}
      - {if: {bearing: good, load: low}, then: [0.97, 0.028, 0.002]}
      - {if: {bearing: good, load: high}, then: [0.90, 0.09, 0.01]}
      - {if: {bearing: worn, load: low}, then: {worn: 0.92, failed: 0.08}}
      - {if: {bearing: worn, load: high}, then: {worn: 0.78, failed: 0.22}}
      - {then: failed}          # only replacement cures a failed bearing
  seal:
    values: [tight, leaking]
    initial: [0.98, 0.02]
    next:
      - {if: {maintain: [repair, replace]}, then: tight}
      - {if: {seal: leaking}, then: leaking}
      # A bad bearing shakes the seal loose within the same week, hence `next.`.
      - {if: {next.bearing: good}, then: [0.99, 0.01]}
      - {then: [0.85, 0.15]}

sensors:                        # they read the state at the end of the week
  vibration:
    values: [normal, raised, severe]
    reading:                    # a high load makes even a good bearing noisy
      - {if: {bearing: good, load: low}, then: [0.90, 0.09, 0.01]}
      - {if: {bearing: good, load: high}, then: [0.70, 0.27, 0.03]}
      - {if: {bearing: worn}, then: [0.35, 0.50, 0.15]}
      - {if: {bearing: failed}, then: [0.05, 0.25, 0.70]}
  drip:
    values: [dry, wet]
    reading:
      - {if: {seal: tight}, then: [0.95, 0.05]}
      - {if: {seal: leaking}, then: [0.25, 0.75]}
  oil_sample:
    values: [clean, metal]
    when: {inspect: yes}        # silent unless it is asked for
    reading:
      - {if: {bearing: good}, then: [0.98, 0.02]}
      - {then: [0.04, 0.96]}

utilities:                      # a week earns their total; each is 0 where it has no rule
  output:
    - {if: {bearing: [good, worn], load: low}, then: 60}
    - {if: {bearing: [good, worn], load: high}, then: 100}
  breakdown:                    # charged once, in the week of the failure
    - {if: {bearing: [good, worn], next.bearing: failed}, then: -breakdown_cost}
  leakage:
    - {if: {seal: leaking}, then: -25}
  work:
    - {if: {maintain: repair}, then: -repair_cost}
    - {if: {maintain: replace}, then: -replacement_cost}
  sampling:
    - {if: {inspect: yes}, then: -sample_cost}
