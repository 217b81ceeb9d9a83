//! The only parser of key and tag templates.

/// How a placeholder's value becomes text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Part,
    /// `<%name>`
    Display,
    /// `<#name>`
    Hashed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    /// `[]`
    Each,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placeholder {
    /// As it was written, brackets included.
    pub text: String,
    pub style: Style,
    pub root: String,
    pub steps: Vec<Step>,
}

/// The text between two colons.
#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Literal(String),
    /// The first segment of the form `v2`.
    Version(u32),
    Value {
        before: String,
        placeholder: Placeholder,
        after: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub text: String,
    pub segments: Vec<Segment>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        check_characters(text)?;
        let mut segments = Vec::new();
        for piece in text.split(':') {
            let has_version = segments.iter().any(|segment| matches!(segment, Segment::Version(_)));
            segments.push(match version(piece).filter(|_| !has_version) {
                Some(version) => Segment::Version(version),
                None => segment(piece)?,
            });
        }
        Ok(Self { text: text.to_owned(), segments })
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Value { placeholder, .. } => Some(placeholder),
            _ => None,
        })
    }

    pub fn has_version(&self) -> bool {
        self.segments.iter().any(|segment| matches!(segment, Segment::Version(_)))
    }

    /// The same for two templates that differ only in the names of their placeholders.
    pub fn outline(&self) -> String {
        self.placeholders()
            .fold(self.text.clone(), |text, placeholder| text.replace(&placeholder.text, "<>"))
    }
}

impl Placeholder {
    pub fn is_result(&self) -> bool {
        self.root == "return"
    }

    pub fn is_repeated(&self) -> bool {
        self.steps.contains(&Step::Each)
    }

    fn parse(inside: &str) -> Result<Self, String> {
        let text = format!("<{inside}>");
        let (style, path) = match inside.split_at_checked(1) {
            Some(("%", path)) => (Style::Display, path),
            Some(("#", path)) => (Style::Hashed, path),
            _ => (Style::Part, inside),
        };
        let mut steps = Vec::new();
        for piece in path.split('.') {
            let name = piece.trim_end_matches("[]");
            let bare = name.strip_prefix("r#").unwrap_or(name);
            if !is_name(bare) {
                return Err(format!(
                    "`{text}` is not a placeholder: write a name and its fields, as in `<id>`, `<user.org.id>` or `<ids[]>`"
                ));
            }
            steps.push(Step::Field(bare.to_owned()));
            steps.extend(vec![Step::Each; (piece.len() - name.len()) / 2]);
        }
        let Step::Field(root) = steps.remove(0) else { unreachable!("a path starts with a name") };
        Ok(Self { text, style, root, steps })
    }
}

/// An identifier, a keyword or the index of a tuple's field.
fn is_name(text: &str) -> bool {
    use syn::ext::IdentExt;
    use syn::parse::Parser;
    let is_index = text.parse::<u16>().is_ok_and(|index| index.to_string() == text);
    is_index
        || (text != "_"
            && syn::Ident::parse_any.parse_str(text).is_ok_and(|ident| ident.unraw() == text))
}

fn check_characters(text: &str) -> Result<(), String> {
    if text.is_empty() {
        return Err("the template is empty: write one such as \"v1:product:<id>\"".to_owned());
    }
    if let Some(bad) = text.chars().find(|letter| letter.is_whitespace() || letter.is_control()) {
        return Err(format!("{text:?} contains {bad:?}: remove spaces and control characters"));
    }
    if let Some((name, _)) = text.split_once('{').and_then(|(_, rest)| rest.split_once('}')) {
        let name = if name.is_empty() { "name" } else { name };
        return Err(format!("{text:?} has braces: a placeholder is written `<{name}>`"));
    }
    if text.contains(['{', '}']) {
        return Err(format!(
            "{text:?} has a brace, which Redis Cluster would read as a hash tag: remove it"
        ));
    }
    if text.starts_with(['!', '@']) {
        return Err(format!(
            "{text:?} starts with `{}`, which the cache keeps for its own records",
            &text[..1]
        ));
    }
    Ok(())
}

fn version(piece: &str) -> Option<u32> {
    let digits = piece.strip_prefix('v')?;
    digits.parse::<u32>().ok().filter(|version| version.to_string() == digits)
}

fn segment(piece: &str) -> Result<Segment, String> {
    let unbalanced =
        || format!("`{piece}` has unbalanced brackets: a placeholder is written `<name>`");
    let brackets: String = piece.matches(['<', '>']).collect();
    match brackets.as_str() {
        "" => return Ok(Segment::Literal(piece.to_owned())),
        "<>" => {}
        _ if brackets.trim_start_matches("<>").is_empty() => {
            return Err(format!(
                "`{piece}` has two placeholders with no `:` between them, so different values could make the same key"
            ));
        }
        _ => return Err(unbalanced()),
    }
    let (before, rest) = piece.split_once('<').ok_or_else(unbalanced)?;
    let (inside, after) = rest.split_once('>').ok_or_else(unbalanced)?;
    Ok(Segment::Value {
        before: before.to_owned(),
        placeholder: Placeholder::parse(inside)?,
        after: after.to_owned(),
    })
}

#[cfg(test)]
mod tests;
