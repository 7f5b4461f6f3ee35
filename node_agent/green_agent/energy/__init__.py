"""From the sensors' running totals to the energy of the node and of each pod. Reads no file and no clock."""
