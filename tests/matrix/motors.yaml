description: A life, attributes and real units. Its records are also kept as raw tables.
step_length: 1 month
currency: EUR
discount: 0.8
attributes: {make: [acme, borg], load: 1}
parameters:
  life: 4 months
  price: {make: {acme: 900, borg: 600}}
decisions:
  job: {options: [none, replace], default: none}
state:
  motor:
    life: {distribution: weibull, shape: 2, scale: life / load, age: age}
  age: {values: 0..6, since: {job: replace}}
utilities:
  parts: [{if: {job: replace}, then: -price}]
  outage: [{if: {motor: failed}, then: -3000}]
