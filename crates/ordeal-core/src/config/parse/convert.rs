//! Makes serde's and the schema's impls for a type from one function that reads it.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{Deserialize, Deserializer, Error, Visitor};
use toml::Spanned;

use crate::config::Located;

/// Serde's errors hold only text, so the help follows the message after this.
pub(super) const HELP: &str = "\nhelp: ";

/// A mistake and how to mend it.
pub(super) fn mistake(message: impl fmt::Display, help: impl fmt::Display) -> String {
    format!("{message}{HELP}{help}")
}

/// Gives a type its schema.
macro_rules! schema {
    ($type:ty, $schema:expr) => {
        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let schema: fn(&mut schemars::SchemaGenerator) -> schemars::Schema = $schema;
                schema(generator)
            }
        }
    };
}

/// Reads a type with a function. Its argument's type says what is written in the file.
macro_rules! read_with {
    ($type:ty, $read:expr) => {
        $crate::config::parse::convert::schema!($type, |generator| {
            $crate::config::parse::convert::schema_of::<_, $type>($read, generator)
        });

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::config::parse::convert::convert(deserializer, $read)
            }
        }
    };
}

/// Declares a way to write a value: `Name(Value), |written: Type| ...`. A field of the type `Value` or
/// `Option<Value>` takes it with `#[serde(with = "Name")]`.
macro_rules! written_as {
    ($(#[$attribute:meta])* $name:ident($value:ty), |$written:ident: $from:ty| $read:expr) => {
        $(#[$attribute])*
        pub(in crate::config) struct $name(pub(in crate::config) $value);

        $crate::config::parse::convert::read_with!($name, |$written: $from| {
            let read: Result<$value, String> = $read;
            read.map($name)
        });

        #[allow(dead_code, reason = "only `#[serde(with)]` calls these")]
        impl $name {
            pub(in crate::config) fn deserialize<'de, D: serde::Deserializer<'de>, T: From<$value>>(
                deserializer: D,
            ) -> Result<T, D::Error> {
                <Self as serde::Deserialize>::deserialize(deserializer).map(|it| it.0.into())
            }

            pub(in crate::config) fn serialize<S: serde::Serializer>(
                value: &impl serde::Serialize,
                serializer: S,
            ) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(value, serializer)
            }
        }
    };
}

pub(super) use {read_with, schema, written_as};

type Conversion<Written, T> = fn(Written) -> Result<T, String>;

pub(super) fn schema_of<W: JsonSchema, T>(_: Conversion<W, T>, generator: &mut SchemaGenerator) -> Schema {
    W::json_schema(generator)
}

/// Runs inside a visitor, since only then does `toml` give the error of a list's item that item's place.
pub(super) fn convert<'de, D: Deserializer<'de>, W: Deserialize<'de>, T>(
    deserializer: D,
    read: Conversion<W, T>,
) -> Result<T, D::Error> {
    struct Convert<W, T>(Conversion<W, T>);

    impl<'de, W: Deserialize<'de>, T> Visitor<'de> for Convert<W, T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a value")
        }

        fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
            self.0(W::deserialize(deserializer)?).map_err(D::Error::custom)
        }
    }

    deserializer.deserialize_newtype_struct("Convert", Convert(read))
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        convert(deserializer, |it: Spanned<T>| Ok(Self { span: it.span(), value: it.into_inner() }))
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}
