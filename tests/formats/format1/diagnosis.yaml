format: 1
name: diagnosis
description: Flu or a cold? Pay for a lab test or treat at once (a teaching example, not medical advice).
discount: 0.99
read_at_start: true
parameters:
  test_cost: 4
  sensitivity: 0.95
  specificity: 0.97
decisions:
  action: {options: [wait, test, antiviral, rest], default: wait}
state:
  disease:
    values: [flu, cold]
    initial: [0.6, 0.4]
    next:
    - {if: {disease: flu}, then: flu}
    - {if: {disease: cold}, then: cold}
  treated:
    values: ['no', 'yes']
    observed: true
    initial: 'no'
    next:
    - {if: {action: [antiviral, rest]}, then: 'yes'}
    - {then: 'no'}
sensors:
  fever:
    values: ['no', 'yes']
    when:
      action: wait
    reading:
    - {if: {disease: flu}, then: {'yes': 0.9, 'no': 0.1}}
    - {if: {disease: cold}, then: {'yes': 0.3, 'no': 0.7}}
  lab_result:
    values: [negative, positive]
    when:
      action: test
    reading:
    - {if: {disease: flu}, then: [1 - sensitivity, sensitivity]}
    - {if: {disease: cold}, then: [specificity, 1 - specificity]}
utilities:
  recovery:
  - {if: {action: antiviral, disease: flu}, then: 80}
  - {if: {action: antiviral, disease: cold}, then: 30}
  - {if: {action: rest, disease: flu}, then: 0}
  - {if: {action: rest, disease: cold}, then: 100}
  cost:
  - {if: {action: wait}, then: -10}
  - {if: {action: test}, then: -test_cost}
endings:
  discharged:
    if:
      treated: 'yes'
