description: Sensors of every numeric kind, read at the start too, and no discount before a certain ending.
read_at_start: true
parameters: {price: 6}
decisions:
  job: {options: [none, probe, repair], default: none}
state:
  wear:
    values: [ok, worn, failed]
    initial: [0.7, 0.3, 0]
    next:
      - {if: {job: none, wear: worn}, then: [0, 0.7, 0.3]}
      - {if: {job: probe, wear: worn}, then: [0, 0.7, 0.3]}
      - {then: [0.7, 0.15, 0.15]}
sensors:
  shake:
    columns: [radial, axial]
    covariance: [[1, 0.5], [0.5, 2]]
    reading: [{if: {wear: ok}, then: {mean: [0, 0]}}, {then: {mean: [2, 1]}}]
  gap:
    when: {job: probe}
    reading: [{if: {wear: ok}, then: {mean: 0, sd: 1}}, {then: {mean: 5, sd: 2}}]
  heat:
    values: [cool, hot]
    thresholds: [70]
    reading: [{if: {wear: ok}, then: [0.9, 0.1]}, {then: [0.4, 0.6]}]
utilities:
  work: {given: [job], table: [0, -0.2, -price]}
  output: {given: [wear], table: [5, 2, 0]}
endings:
  scrapped: {if: {wear: failed}}
