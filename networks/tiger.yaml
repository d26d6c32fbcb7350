# The tiger problem of Kaelbling, Littman and Cassandra (1998): how much evidence is worth buying before acting?
# The best policy is worth 19.37, and opens a door once one side leads by two growls.
name: tiger
description: A tiger waits behind one of two doors and a prize behind the other; listening helps, at a price.
discount: 0.95

parameters:
  accuracy: 0.85                # chance that a growl seems to come from the tiger's side

decisions:
  action: {options: [listen, open_left, open_right], default: listen}

state:
  tiger:
    values: [left, right]
    initial: [0.5, 0.5]
    next:
      - {if: {action: listen, tiger: left}, then: left}
      - {if: {action: listen, tiger: right}, then: right}
      - {then: [0.5, 0.5]}      # opening a door starts a new round

sensors:
  growl:
    values: [left, right]
    reading:
      - {if: {action: listen, tiger: left}, then: [accuracy, 1 - accuracy]}
      - {if: {action: listen, tiger: right}, then: [1 - accuracy, accuracy]}
      - {then: [0.5, 0.5]}      # what is heard while a door opens tells nothing

utilities:
  payoff:
    - {if: {action: listen}, then: -1}
    - {if: {action: open_left, tiger: left}, then: -100}
    - {if: {action: open_right, tiger: right}, then: -100}
    - {then: 10}
