description: Nothing hidden, with an ending, and a default that is forbidden at one step.
discount: 0.9
parameters: {price: 6}
decisions:
  job: {options: [none, repair], default: none}
state:
  surface:
    values: [good, fair, closed]
    observed: true
    initial: good
    next:
      - {if: {job: repair}, then: [0.9, 0.1, 0]}
      - {if: {surface: good}, then: [0.6, 0.4, 0]}
      - {then: [0, 0.8, 0.2]}
utilities:
  work: [{if: {job: repair}, then: -price}]
  tolls: {given: [surface], table: [5, 2, 0]}
endings:
  lost: {if: {surface: closed}, value: -30}
forbidden:
  - {job: none, step: 2}
