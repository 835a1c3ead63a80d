//! Names and free text typed by users.

use super::limits;
use crate::{Error, Result};

/// The name of a host, label, group, user or resource. Cloning one never allocates.
pub type Name = smol_str::SmolStr;

/// Absent for the empty name, which stands for the root group or for nobody.
pub fn named(name: &Name) -> Option<&Name> {
    (!name.is_empty()).then_some(name)
}

/// For `serde(with)` in answers: the empty name is `null`, as it is in SQL.
pub(crate) mod or_null {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Name, named};

    pub fn serialize<S: Serializer>(name: &Name, serializer: S) -> Result<S::Ok, S::Error> {
        named(name).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
        Option::deserialize(deserializer).map(Option::unwrap_or_default)
    }
}

/// Refuses a name that could not be shown or typed again. `what` says whose name it is.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let fault = if name.is_empty() {
        "is empty".to_owned()
    } else if name.len() > limits::NAME_BYTES {
        format!("is {} bytes long; the limit is {}", name.len(), limits::NAME_BYTES)
    } else if name.contains(char::is_control) {
        format!("{name:?} holds a control character")
    } else if name.trim() != name {
        format!("{name:?} starts or ends with a space")
    } else {
        return Ok(());
    };
    Err(Error::bad_input(format!("the {what} name {fault}")))
}

/// Refuses free text that is too long to belong in a log.
pub fn check_text(what: &str, text: &str) -> Result<()> {
    if text.len() > limits::TEXT_BYTES {
        let (length, limit) = (text.len(), limits::TEXT_BYTES);
        return Err(Error::bad_input(format!(
            "the {what} is {length} bytes long; the limit is {limit}"
        )));
    }
    Ok(())
}
