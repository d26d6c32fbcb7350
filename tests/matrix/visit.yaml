description: Decisions in sequence. One visit looks, and then repairs by what it finds.
discount: 0.7
parameters: {price: 6}
decisions:
  look: {options: [no, yes], default: no}
  fix: {options: [no, yes], default: no, after: finding}
state:
  seal:
    values: [tight, leaking]
    initial: [0.8, 0.2]
    next: [{if: {fix: no, seal: leaking}, then: leaking}, {then: [0.8, 0.2]}]
sensors:
  finding: {values: [dry, wet], when: {look: yes}, reading: {given: [seal], table: [[0.9, 0.1], [0.1, 0.9]]}}
utilities:
  visit: [{if: {look: yes}, then: -1}]
  work: [{if: {fix: yes}, then: -price}]
  loss: [{if: {seal: leaking}, then: -12}]
