//! The names that credentials go by.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use crate::values::{is_among, is_uuid, looks_generated};

/// Every credential's name holds one of these, so most of a text needs no closer look.
const STEMS: &str = "pass pw secret token key credential auth cookie jwt bearer basic sess sid srf pin otp cvv cvc \
    salt pepper _sk _pat psk hmac sig code card iban";
/// Endings of a word that names a credential anywhere in a name: `PGPASSWORD`, `password_hash`.
pub(crate) const ENDINGS: &str = "password passwd passphrase passcode pwd secret token apikey accesskey authkey privatekey \
    secretkey sessionkey signingkey subscriptionkey encryptionkey masterkey licensekey credential authorization \
    cookie jwt bearer sessionid sessid csrf xsrf resetcode verificationcode recoverycode backupcode authcode \
    accesscode securitycode cardnumber creditcard";
/// Words that name one only at the end: `DB_PASS`, but not `pass_count`.
const LAST_WORDS: &str =
    "pass pw auth session sid pin otp totp cvv cvc iban salt pepper requirepass masterauth";
/// The same, in the name of a variable or an option. In data a key is more often an id.
const LAST_WORDS_OF_VARIABLES: &str = "key keys sk pat psk hmac signature";
/// Last words of names that only say something about a credential.
const ABOUT: &str = "file path dir url uri endpoint name names ttl length len method type header host port state \
    status phase at on in time timeout date expiry expires expiration lifetime age count used limit enabled \
    required valid policy provider scope scopes version format algorithm alg issuer audience domain prefix \
    mode kind source field ms seconds minutes hours days attempts secure error reason usage balance symbol";
/// Words before `token` that make it a position or a lock.
const NO_CREDENTIAL_TOKENS: &str = "page next continuation idempotency fencing sync cursor";
/// Words before `key` that make it an id.
const OTHER_KEYS: &str = "idempotency idempotence idem dedup dedupe deduplication cache partition routing primary \
    foreign sort shard row object message lock order request business unique public event job";

pub(crate) static STEM_FINDER: LazyLock<Option<AhoCorasick>> =
    LazyLock::new(|| AhoCorasick::builder().ascii_case_insensitive(true).build(STEMS.split(' ')).ok());

/// A quick test that rules most texts out.
pub fn may_name_a_credential(text: &str) -> bool {
    STEM_FINDER.as_ref().is_none_or(|stems| stems.is_match(text))
}

/// Whether a header or a setting with this name has to do with a credential, and so may hold one.
pub fn is_credential(name: &str) -> bool {
    if !may_name_a_credential(name) {
        return false;
    }
    let joined = words(name).concat();
    let has_ending = ENDINGS.split(' ').any(|ending| ending.len() > 3 && joined.contains(ending));
    has_ending || joined.contains("jwt") || is_credential_field(name)
}

/// Whether a field, a column or an attribute with this name holds a credential. `token_type` does not.
pub fn is_credential_field(name: &str) -> bool {
    may_name_a_credential(name) && names_one(&words(name), &[LAST_WORDS])
}

/// The same for an environment variable or an option.
pub fn is_credential_variable(name: &str) -> bool {
    let words = words(name);
    // As in `DESKTOP_SESSION`.
    if !may_name_a_credential(name) || matches!(&words[..], [_, .., last] if last == "session") {
        return false;
    }
    // `DBPASS` is one word.
    let is_joined = |last: &String| last.ends_with("pass") && !is_among("bypass compass", last);
    names_one(&words, &[LAST_WORDS, LAST_WORDS_OF_VARIABLES]) || words.last().is_some_and(is_joined)
}

/// Whether a generated value is a credential although its name alone would not say so: `stripe_key`, or the
/// `id` of a table or an object called `sessions`.
pub fn is_generated_credential(owner: &str, field: &str, value: &str) -> bool {
    let is_owned = || {
        is_among("id key value hash digest code access refresh", field)
            && is_credential_field(owner.strip_suffix(['s', 'S']).unwrap_or(owner))
    };
    let is_key =
        || matches!(&words(field)[..], [.., kind, last] if last == "key" && !is_among(OTHER_KEYS, kind));
    looks_generated(value, 16) && (is_owned() || is_key() && !is_uuid(value))
}

fn names_one(words: &[String], last_words: &[&str]) -> bool {
    let Some(last) = words.last().filter(|last| !is_among(ABOUT, last)) else { return false };
    let is_named = |(index, word): (usize, &String)| {
        let before = index.checked_sub(1).map_or("", |index| &words[index]);
        let word = word.strip_suffix('s').filter(|it| !it.ends_with('s')).unwrap_or(word);
        // `token_id` refers to a token, and `session_id` is the credential itself.
        let is_reference = last == "id" && word != "id";
        let joined = format!("{before}{word}");
        let ends_it = |ending: &str| word.ends_with(ending) || joined == ending;
        ENDINGS.split(' ').any(ends_it)
            && !is_reference
            && !(word == "token" && is_among(NO_CREDENTIAL_TOKENS, before))
    };
    last_words.iter().any(|list| is_among(list, last)) || words.iter().enumerate().any(is_named)
}

/// The lower-case words of a name in any case convention, without digits.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut is_after_lower = false;
    for letter in name.chars() {
        if is_after_lower && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        is_after_lower = letter.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
