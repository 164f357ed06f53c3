//! The wheel, in virtual environments outside the checkout. Most of the cases are in `python/tests`.

mod client;
mod executor;
mod snakemake;
