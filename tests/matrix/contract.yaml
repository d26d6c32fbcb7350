description: A horizon, final utilities, an ending, a forbidden option, tables that vary with the step, and a paid test.
horizon: 5
parameters: {price: 6}
decisions:
  job: {options: [none, probe, repair], default: none}
state:
  load: {values: [low, high], thresholds: [50], observed: true, initial: low, next: [0.6, 0.4]}
  wear:
    values: [ok, worn, failed]
    initial: [0.7, 0.3, 0]
    next:
      - {if: {job: repair}, then: [0.9, 0.1, 0]}
      - {if: {wear: ok, step: 2..}, then: [0.6, 0.4, 0]}
      - {if: {wear: ok}, then: [0.8, 0.2, 0]}
      - {then: [0, 0.8, 0.2]}
sensors:
  crack:
    values: [no, yes]
    when: {job: probe}
    reading: [{if: {wear: ok}, then: [0.95, 0.05]}, {then: [0.1, 0.9]}]
utilities:
  work: {given: [job], table: [0, -0.2, -price]}
  paperwork: [{if: {crack: yes}, then: -0.1}]
  rent: {given: [step], table: [0, -1, -2]}
final_utilities:
  resale: [{if: {wear: ok}, then: 20}]
endings:
  scrapped: {if: {wear: failed}, value: -30}
forbidden:
  - {job: repair, load: high}
