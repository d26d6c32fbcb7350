description: A hard budget over a period, which cannot pay for a repair in every step.
discount: 0.8
parameters: {price: 6}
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
caps:
  money: {of: work, at_most: 10, period: 3}
