"""JSON logs of clients, gateways, tracers and benchmarks: one item in, native records out."""
