description: Costs that are never discounted and never stop.
decisions:
  job: {options: [none, repair], default: none}
state:
  wear:
    values: [ok, worn]
    initial: ok
    next: [{if: {job: none, wear: worn}, then: worn}, {then: [0.8, 0.2]}]
sensors:
  alarm: {values: [quiet, loud], reading: {given: [wear], table: [[0.9, 0.1], [0.25, 0.75]]}}
utilities:
  loss: {given: [job, wear], table: [[0, -4], [-3, -3]]}
