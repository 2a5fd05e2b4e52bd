"""The slow and obvious methods: oracles for the tests and units for the benchmark. No proof uses them."""
