step_length: 1 month
unit: tag
time: when
from: 2027-01-01
to: 2027-06-30
register: {file: register.csv, columns: [make, load]}
work_orders: {file: orders.csv, columns: {job: {column: type, values: {CM: replace}}}}
failures: {file: failures.csv, columns: {motor: {value: failed, no_row: working, until: {job: replace}}}}
