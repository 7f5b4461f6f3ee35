"""What public data says of cloud instance types, processors and regions. `make catalogue` derives it."""
