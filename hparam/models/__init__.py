"""Networks: input encoders, bodies and heads."""
