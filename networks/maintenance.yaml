# The smallest useful maintenance model: one hidden variable, one sensor, one decision.
# Copy it, rename things, and put in your own numbers.
name: maintenance
description: A machine that wears unseen, an alarm that hints at it, and the choice to continue, maintain or replace.
discount: 0.95                  # what a reward one step later is worth now

parameters:                     # try other values with --set, as in --set false_alarm=0.2
  wear_rate: 0.08               # chance that a good machine degrades in one step
  service_success: 0.8          # chance that maintenance restores a degraded machine
  false_alarm: 0.05             # chance that a good machine reads abnormal
  breakdown_cost: 500           # the loss from running a failed machine for one step

decisions:
  action: {options: [continue, maintain, replace], default: continue}   # a log may leave the default blank

state:
  health:                       # hidden: it is known only through the alarm
    values: [good, degraded, failed]
    initial: [0.95, 0.04, 0.01]
    next:                       # read from the top; the first rule that fits gives the next health
      - {if: {action: replace}, then: good}
      - {if: {health: failed}, then: failed}            # maintenance comes too late
      - {if: {action: maintain, health: good}, then: [0.98, 0.02, 0]}
      - {if: {action: maintain, health: degraded}, then: {good: service_success, degraded: 1 - service_success}}
      - {if: {action: continue, health: good}, then: [0.98 - wear_rate, wear_rate, 0.02]}
      - {if: {action: continue, health: degraded}, then: [0, 0.85, 0.15]}

sensors:
  alarm:                        # reads the health that the step leads to
    values: [normal, abnormal]
    reading:
      - {if: {health: good}, then: [1 - false_alarm, false_alarm]}
      - {if: {health: degraded}, then: [0.30, 0.70]}
      - {if: {health: failed}, then: [0.05, 0.95]}

utilities:
  profit:                       # a plain table: a row for each action, a column for each health
    given: [action, health]
    table:
      - [100, 50, -breakdown_cost]
      - [-20, 80, -50]
      - [-100, -100, 50]
