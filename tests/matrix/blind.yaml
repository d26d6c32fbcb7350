description: No sensors, and no default decision.
discount: 0.8
parameters: {price: 3}
decisions:
  job: {options: [none, repair]}
state:
  wear:
    values: [ok, worn]
    initial: ok
    next: [{if: {job: repair}, then: ok}, {if: {wear: ok}, then: [0.7, 0.3]}, {then: worn}]
utilities:
  work: [{if: {job: repair}, then: -price}]
  output: {given: [wear], table: [5, -8]}
