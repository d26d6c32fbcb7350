format: 1
name: plant
description: Five pumps share a hidden water quality; the plant runs while any four work, and a crew's visit costs extra.
discount: 0.95
parameters:
  n: 3
  k: n - 1
  outage: 400
  call_out: 25
state:
  water:
    values: [clean, gritty]
    initial: [0.9, 0.1]
    next:
    - {if: {water: clean}, then: [0.97, 0.03]}
    - {then: [0.15, 0.85]}
components:
  pump:
    count: n
    parameters:
      wear: 0.04
      failure: 0.12
    differences:
      '1':
        wear: 0.08
    decisions:
      job: {options: [none, inspect, repair], default: none}
    state:
      health:
        values: [good, worn, failed]
        initial: good
        next:
        - {if: {job: repair}, then: good}
        - {if: {health: good, water: clean}, then: {good: 1 - wear, worn: wear}}
        - {if: {health: good}, then: {good: 1 - 3 * wear, worn: 3 * wear}}
        - {if: {health: worn}, then: {worn: 1 - failure, failed: failure}}
        - {then: failed}
    sensors:
      signal:
        values: [normal, rough, stopped]
        reading:
        - {if: {health: failed}, then: stopped}
        - {if: {health: good, job: inspect}, then: [0.98, 0.02, 0]}
        - {if: {health: worn, job: inspect}, then: [0.04, 0.96, 0]}
        - {if: {health: good}, then: [0.85, 0.15, 0]}
        - {then: [0.55, 0.45, 0]}
    utilities:
      work:
      - {if: {job: inspect}, then: -2}
      - {if: {job: repair, health: failed}, then: -60}
      - {if: {job: repair}, then: -20}
counts:
  working:
    of: pump
    if:
      health: [good, worn]
  jobs:
    of: pump
    if:
      job: [inspect, repair]
utilities:
  outage:
  - {if: {next.working: ..k - 1}, then: -outage}
  call_out:
  - {if: {jobs: 1..}, then: -call_out}
