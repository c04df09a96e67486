//! Reading the model.
