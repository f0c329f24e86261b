//! Wire formats: what a call names, its usage and its error envelope.
