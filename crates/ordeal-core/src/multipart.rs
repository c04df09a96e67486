//! The parts of a `multipart/form-data` body.

/// One field of a form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// The field's name.
    pub field: String,
    /// The name of the file, if it is one.
    pub file: Option<String>,
    /// Its media type.
    pub media_type: String,
    /// What it holds.
    pub content: Vec<u8>,
}

impl Part {
    /// The name of its file, or else its text.
    pub fn into_value(self) -> String {
        self.file.unwrap_or_else(|| String::from_utf8_lossy(&self.content).into_owned())
    }
}

/// `None` if the body is of another type, or cannot be read.
pub fn parts(content_type: &str, body: &[u8]) -> Option<Vec<Part>> {
    content_type.get(..19).filter(|start| start.eq_ignore_ascii_case("multipart/form-data"))?;
    let message = [format!("Content-Type: {content_type}\r\n\r\n").as_bytes(), body].concat();
    let part = |part: mailparse::ParsedMail<'_>| {
        let (mut about, content) = (part.get_content_disposition().params, part.get_body_raw().ok()?);
        let content = content.strip_suffix(b"\r\n").unwrap_or(&content).to_vec();
        Some(Part {
            field: about.remove("name")?,
            file: about.remove("filename"),
            media_type: part.ctype.mimetype,
            content,
        })
    };
    Some(mailparse::parse_mail(&message).ok()?.subparts.into_iter().filter_map(part).collect())
}
