description: A limit on risk, which costs something to keep to.
discount: 0.8
horizon: 5
parameters: {price: 20}
decisions:
  job: {options: [none, repair], default: none}
state:
  wear:
    values: [ok, worn]
    initial: [0.8, 0.2]
    next: [{if: {job: none, wear: worn}, then: worn}, {then: [0.8, 0.2]}]
sensors:
  alarm: {values: [quiet, loud], reading: {given: [wear], table: [[0.9, 0.1], [0.25, 0.75]]}}
utilities:
  work: [{if: {job: repair}, then: -price}]
  output: {given: [wear], table: [5, -8]}
limits:
  - {risk: {wear: worn}, at_most: 0.4}
