//! Finds credentials in a text of any syntax: by their names, their places and their forms.

use crate::found::{Certainty, Found};
use crate::{pairs, urls, values};

/// The credentials in a text of any syntax, in order. They may overlap. `is_named` says which names hold one.
pub fn credentials_in(text: &str, is_named: fn(&str) -> bool) -> Vec<Found> {
    let mut found = pairs::find(text, is_named);
    let unnamed =
        [urls::find(text), urls::in_commands(text), values::in_known_formats(text)].into_iter().flatten();
    found.extend(unnamed.map(|at| Found { at, certainty: Certainty::Sure }));
    found.sort_by_key(|it| (it.at.start, std::cmp::Reverse(it.at.end)));
    found.dedup_by(|next, kept| {
        let is_same = next.at == kept.at;
        kept.certainty = if is_same { kept.certainty.max(next.certainty) } else { kept.certainty };
        is_same
    });
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::is_credential_field;

    fn found(text: &str) -> Vec<&str> {
        let found = credentials_in(text, is_credential_field).into_iter();
        found.filter(|it| it.certainty > Certainty::Possible).map(|it| &text[it.at]).collect()
    }

    #[test]
    fn finds_a_credential_in_each_syntax() {
        for text in [
            "user=ann password=Xy7-z level=info",
            r#"{"user": "ann", "apiKey":"Xy7-z"}"#,
            r#"{"msg": "got {\"client_secret\": \"Xy7-z\"}"}"#,
            "{'Authorization': 'Bearer Xy7-z', 'Host': 'a'}",
            "upstream Authorization: Bearer Xy7-z",
            "sent bearer Xy7-z.",
            "headers=map[Authorization:[Token Xy7-z] Accept:[*/*]]",
            "[(b'x-api-key', b'Xy7-z')]",
            r#"{:password=>"Xy7-z"}"#,
            r#"Login { user: "ann", password: Some("Xy7-z") }"#,
            "<password>Xy7-z</password>",
            "Set-Cookie: id=Xy7-z; Path=/; SameSite=Lax; HttpOnly",
            "GET /a?access_token=Xy7-z&page=2 HTTP/1.1",
            "redis-server --requirepass Xy7-z --port 1",
            "update users set password_hash = 'Xy7-z' where id = 1",
            r#"<input name="csrf_token" value="Xy7-z">"#,
            "\x1b[3mpw\x1b[0m\x1b[2m=\x1b[0mXy7-z\x1b[0m",
            "using API key: Xy7-z",
            "reset_code=Xy7-z",
            "curl -u ann:Xy7-z http://a/",
            "mysql -uroot -pXy7-z shop",
            "user[password]=Xy7-z",
            "STRIPE_SK=Xy7-z",
            "card[number]=Xy7-z",
            r#"{"cardNumber": "Xy7-z"}"#,
            "iban=Xy7-z",
            "postgres://app:Xy7-z@db/app",
            "https://Xy7-z@errors.test/1",
            "app:Xy7-z@tcp(db:3306)/app",
            "é password: Xy7-z é",
        ] {
            assert_eq!(found(text), ["Xy7-z"], "{text}");
        }
        assert_eq!(found(r#"{"password": "a \"b\" c"}"#), [r#"a \"b\" c"#]);
        assert_eq!(found("password=a;b&c next"), ["a;b&c"]);
        assert_eq!(found("Cookie: a=one1; b=two2"), ["one1", "two2"]);
        assert_eq!(found("issued token a1b2c3d4e5f6 to ann"), ["a1b2c3d4e5f6"]);
        assert_eq!(found("POST https://hooks.chat.test/services/T1/aBcDeFgHiJkL"), ["aBcDeFgHiJkL"]);
        assert_eq!(found("see https://shop.test/reset/9f8e7d6c5b4a9f8e7d6c"), ["9f8e7d6c5b4a9f8e7d6c"]);
        assert_eq!(found("paid with sk_live_a1b2c3d4e5f6, ok"), ["sk_live_a1b2c3d4e5f6"]);
    }

    #[test]
    fn leaves_ordinary_text_alone() {
        for text in [
            "password authentication failed for user \"app\"",
            "invalid token: expired",
            "auth: connection refused at http://auth:80/t; get_token: POST /token",
            r#"{"token_type": "Bearer", "max_tokens": 100000, "password": null, "token": 17, "key": "a1"}"#,
            r#"{"password_changed_at": "2024-01-01", "next_page_token": "a1b2c3d4", "tokenizer": "bpe"}"#,
            r#"{"required": ["password", "email"], "author": "ann", "secretary": "bo", "shipping": "air"}"#,
            "where a.token = b.token and secret = $1 and password = ?",
            "Authorization: Bearer {token} password=${PASSWORD} token=$.token",
            "token=REDACTED_1 password=***",
            "basic checks passed; the bearer of news",
            "postgres://app@db/app http://host:80/me@example http://orders:8000/webhooks/a1b2c3d4e5f6",
            "auth::token::verify at auth.rs:120",
        ] {
            assert_eq!(found(text), [""; 0], "{text}");
        }
    }
}
