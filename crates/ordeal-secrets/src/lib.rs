//! How Ordeal tells a secret from other text. Every rule for that is here, and nothing here does I/O.
//!
//! The agent ends an excerpt at [`secret_at`]. A runtime gathers an app's own in [`Secrets`]. What is stored is
//! searched with [`credentials_in`] for new ones, and with [`Spellings`] for those that are known.

mod escapes;
mod excerpts;
mod files;
mod find;
mod found;
mod names;
mod pairs;
mod settings;
mod spellings;
mod starred;
mod urls;
mod values;

pub use escapes::{Scheme, Unescaped};
pub use excerpts::secret_at;
pub use files::{FileKind, kind_of};
pub use find::credentials_in;
pub use found::{Certainty, Found};
pub use names::{
    is_credential, is_credential_field, is_credential_variable, is_generated_credential,
    may_name_a_credential,
};
pub use pairs::in_named_value;
pub use settings::Secrets;
pub use spellings::{Cuts, SHORTEST, SHORTEST_WORD, Spellings, StandIn};
pub use starred::starred;
pub use values::{could_be_secret, is_plain_word, is_stand_in, is_stock_word, is_uuid, looks_generated};
