//! Each other set of `syn`'s features rebuilds all macros, and checks again every library that uses one.
//!
//! This package is built beside a crate to keep that set the same. Cargo keeps the features of build dependencies
//! apart, so it hides none that the crate forgot to ask for.
