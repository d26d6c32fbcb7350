# Several faults that share their symptoms, with tests that tell them apart and a deadline.
# To add a fault, add a state variable, a repair, a final utility, and a cause under each symptom that it brings on.
name: troubleshooting
description: A standby generator with three possible faults, and four hours to test and repair it.
horizon: 4                      # four decisions, one an hour; with no discount, all count alike
read_at_start: true             # the symptoms are known on arrival

parameters:
  callback_cost: 400            # the loss for each fault that is left at the end

decisions:
  test: {options: [none, voltage, pressure], default: none}
  repair: {options: [none, battery, filter, plugs], default: none}

forbidden:                      # an hour holds a test or a repair, never both
  - {test: [voltage, pressure], repair: [battery, filter, plugs]}

state:                          # any number of the faults may be present; each stays until it is repaired
  battery:
    values: [ok, weak]
    initial: [0.7, 0.3]
    next:
      - {if: {repair: battery}, then: ok}
      - {if: {battery: weak}, then: weak}
      - {then: ok}
  filter:
    values: [ok, clogged]
    initial: [0.75, 0.25]
    next:
      - {if: {repair: filter}, then: ok}
      - {if: {filter: clogged}, then: clogged}
      - {then: ok}
  plugs:
    values: [ok, fouled]
    initial: [0.8, 0.2]
    next:
      - {if: {repair: plugs, plugs: fouled}, then: [0.9, 0.1]}   # cleaning does not always work
      - {if: {plugs: fouled}, then: fouled}
      - {then: ok}

sensors:
  # A noisy-OR takes one number for each cause: the chance that it alone brings on the symptom.
  # The leak is the chance of the symptom with no cause present.
  hard_start:
    values: [no, yes]           # absent first, then present
    reading:
      noisy_or:
        leak: 0.05
        causes:
          - {if: {battery: weak}, then: 0.85}
          - {if: {filter: clogged}, then: 0.4}
          - {if: {plugs: fouled}, then: 0.6}
  misfire:
    values: [no, yes]
    reading:
      noisy_or:
        leak: 0.03
        causes:
          - {if: {filter: clogged}, then: 0.7}
          - {if: {plugs: fouled}, then: 0.8}
  voltmeter:
    values: [normal, low]
    when: {test: voltage}
    reading:
      - {if: {battery: ok}, then: [0.97, 0.03]}
      - {if: {battery: weak}, then: [0.05, 0.95]}
  pressure_gauge:
    values: [normal, low]
    when: {test: pressure}
    reading:
      - {if: {filter: ok}, then: [0.95, 0.05]}
      - {if: {filter: clogged}, then: [0.05, 0.95]}

utilities:
  testing:
    - {if: {test: voltage}, then: -5}
    - {if: {test: pressure}, then: -10}
  parts:
    - {if: {repair: battery}, then: -140}
    - {if: {repair: filter}, then: -90}
    - {if: {repair: plugs}, then: -70}

final_utilities:                # paid once, on the state after the last hour
  battery_left:
    - {if: {battery: weak}, then: -callback_cost}
  filter_left:
    - {if: {filter: clogged}, then: -callback_cost}
  plugs_left:
    - {if: {plugs: fouled}, then: -callback_cost}
