//! How each placeholder of a POSIX shell script is quoted.

/// Stands for a placeholder. No argument of a program can hold it.
pub(super) const HOLE: &str = "\0";
const DEEPEST: usize = 32;

/// Where a value stands in a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Unquoted,
    /// Also in a here-document that is expanded.
    DoubleQuoted,
    SingleQuoted,
    /// In a here-document that is not expanded. `fills_line` says that a value could complete its last line.
    Verbatim {
        delimiter: String,
        fills_line: bool,
    },
    /// In code of another language.
    Interpreted,
    /// Where even the value of a variable may be read as code, or where the quoting is not known.
    Evaluated,
}

impl Place {
    /// Whether a value is only text when it is written into the script here.
    pub(super) fn can_hold(&self, value: &str) -> bool {
        let is_plain = |c: char| c.is_alphanumeric() || "_-.,:/@%+=".contains(c);
        match self {
            Self::Verbatim { delimiter, fills_line } => {
                let could_end_it = |line: &str| delimiter.contains(line.trim_start_matches('\t'));
                value.is_empty()
                    || !(*fills_line || value.contains('\n'))
                    || !value
                        .lines()
                        .filter(|line| !line.is_empty() || delimiter.is_empty())
                        .any(could_end_it)
            }
            Self::Interpreted => value.chars().all(|c| is_plain(c) || c == ' '),
            _ => value.chars().all(is_plain),
        }
    }
}

/// The place of each [`HOLE`]. In a script that is not understood, all are [`Place::Evaluated`].
pub(super) fn places(script: &str) -> Vec<Place> {
    let everywhere = |place| vec![place; script.matches(HOLE).count()];
    match super::script::nested(script) {
        Some(place) => everywhere(place),
        None => {
            let mut scanner = Scanner { rest: script, places: Vec::new(), depth: 0 };
            scanner.commands(None).map_or_else(|| everywhere(Place::Evaluated), |()| scanner.places)
        }
    }
}

/// Each method gives `None` if it cannot follow the script.
struct Scanner<'a> {
    rest: &'a str,
    places: Vec<Place>,
    depth: usize,
}

struct HereDocument {
    delimiter: String,
    is_quoted: bool,
    strips_tabs: bool,
}

impl Scanner<'_> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn skip(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    /// Passes over so many bytes, in which every value has the same place.
    fn pass(&mut self, length: usize, place: &Place) {
        let (passed, rest) = self.rest.split_at(length);
        self.places.extend(passed.matches(HOLE).map(|_| place.clone()));
        self.rest = rest;
    }

    /// Reads commands up to a closing character, or to the end.
    fn commands(&mut self, close: Option<char>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= DEEPEST)?;
        let (mut documents, mut open, mut starts_word) = (Vec::new(), 0_usize, true);
        loop {
            // Its patterns have parentheses that close nothing.
            if starts_word && close == Some(')') && self.rest.starts_with("case ") {
                return None;
            }
            let next = self.next();
            if next == close && (open == 0 || close != Some(')')) {
                self.depth -= 1;
                return documents.is_empty().then_some(());
            }
            match next? {
                '\0' => self.places.push(Place::Unquoted),
                '\'' => {
                    self.pass(self.rest.find('\'')?, &Place::SingleQuoted);
                    self.next();
                }
                '"' => self.expanded(Some('"'))?,
                '#' if starts_word && close != Some('`') => {
                    self.pass(self.rest.find('\n').unwrap_or(self.rest.len()), &Place::Unquoted);
                }
                '(' if self.skip("(") => self.evaluated(['(', ')'], 2)?,
                '(' => open += 1,
                ')' => open = open.saturating_sub(1),
                // The subscript of an array that is assigned to.
                '[' if !starts_word && self.is_subscript() => self.evaluated(['[', ']'], 1)?,
                '<' if self.skip("<<") => {}
                '<' if self.skip("<") => documents.push(self.here_document()?),
                '\n' => documents.drain(..).try_for_each(|document| self.body(&document))?,
                '$' if self.skip("'") => {
                    // Only some shells know this form, and they differ on where it ends.
                    let length = self.rest.find('\'').filter(|end| !self.rest[..*end].ends_with('\\'))?;
                    self.pass(length + 1, &Place::Evaluated);
                }
                other => self.expansion(other)?,
            }
            starts_word = " \t\n;&|()<>".contains(next?);
        }
    }

    fn is_subscript(&self) -> bool {
        let end = self.rest.find(['[', ']', '\n']).map_or("", |end| &self.rest[end..]);
        end.starts_with("]=") || end.starts_with("]+=")
    }

    /// Reads text in which only expansions count, up to a closing quote or to the end.
    fn expanded(&mut self, close: Option<char>) -> Option<()> {
        loop {
            match self.next() {
                next if next == close => return Some(()),
                Some('\0') => self.places.push(Place::DoubleQuoted),
                next => self.expansion(next?)?,
            }
        }
    }

    /// Reads the escape or the expansion that this character starts, if it starts one.
    fn expansion(&mut self, first: char) -> Option<()> {
        match first {
            '\\' => self.pass(self.rest.chars().next().map_or(0, char::len_utf8), &Place::Evaluated),
            // Backslashes between backquotes are read twice.
            '`' if self.rest[..self.rest.find('`')?].contains('\\') => return None,
            '`' => self.commands(Some('`'))?,
            '$' if self.skip("((") => self.evaluated(['(', ')'], 2)?,
            '$' if self.skip("(") => self.commands(Some(')'))?,
            '$' if self.skip("{") => self.evaluated(['{', '}'], 1)?,
            '$' if self.skip("[") => self.evaluated(['[', ']'], 1)?,
            '$' if self.skip("$") => {}
            '$' if self.rest.starts_with(HOLE) => self.pass(HOLE.len(), &Place::Evaluated),
            _ => {}
        }
        Some(())
    }

    /// Passes over arithmetic or a parameter expansion, with so many brackets open.
    fn evaluated(&mut self, [opening, closing]: [char; 2], mut open: usize) -> Option<()> {
        let end = self.rest.find(|c| {
            open = open + usize::from(c == opening) - usize::from(c == closing);
            open == 0
        })?;
        // The bracket that was taken for the end may be a quoted one.
        let inside = &self.rest[..end];
        let is_whole = ['\'', '"', '`'].iter().all(|quote| inside.matches(*quote).count().is_multiple_of(2));
        (is_whole && !inside.ends_with('\\')).then(|| self.pass(end + 1, &Place::Evaluated))
    }

    /// Reads what follows `<<`.
    fn here_document(&mut self) -> Option<HereDocument> {
        let strips_tabs = self.skip("-");
        let rest = self.rest.trim_start_matches([' ', '\t']);
        let (word, rest) = rest.split_at(rest.find(|c| " \t\n;&|()<>".contains(c))?);
        self.rest = rest;
        let delimiter = shlex::split(word)?.pop().filter(|_| !word.contains(['\0', '$', '`']))?;
        Some(HereDocument { is_quoted: delimiter != word, delimiter, strips_tabs })
    }

    fn body(&mut self, HereDocument { delimiter, is_quoted, strips_tabs }: &HereDocument) -> Option<()> {
        let (whole, mut length) = (self.rest, 0);
        for line in whole.split_inclusive('\n') {
            self.rest = &whole[length + line.len()..];
            let text = line.trim_end_matches('\n').trim_start_matches(|c| *strips_tabs && c == '\t');
            if text == delimiter {
                break;
            }
            length += line.len();
            // Old shells look for the end of a substitution inside its here-documents too.
            let place = match self.depth {
                1 => Place::Verbatim {
                    delimiter: delimiter.clone(),
                    fills_line: text.split(HOLE).all(|piece| delimiter.contains(piece)),
                },
                _ => Place::Evaluated,
            };
            self.places.extend(text.matches(HOLE).filter(|_| *is_quoted).map(|_| place.clone()));
        }
        if !is_quoted {
            let after = std::mem::replace(&mut self.rest, &whole[..length]);
            self.expanded(None)?;
            self.rest = after;
        }
        Some(())
    }
}
