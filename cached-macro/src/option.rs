//! The options of an attribute: a list of names, some with a value.

use std::time::Duration;

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::{Expr, Lit, Result};

use crate::tokens::{is_pair, is_punct, name_of, suggest};

const UNITS: [(&str, f64); 6] =
    [("", 1.0), ("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];

pub struct Options(Vec<Setting>);

pub struct Setting {
    pub name: String,
    pub span: Span,
    /// What follows the name.
    rest: Vec<TokenTree>,
}

impl Options {
    pub fn parse(tokens: TokenStream, known: &[&str], repeatable: &[&str]) -> Result<Self> {
        let mut settings: Vec<Setting> = Vec::new();
        for tokens in split_at_commas(tokens) {
            let (first, rest) = (&tokens[0], tokens[1..].to_vec());
            let TokenTree::Ident(ident) = first else {
                bail!(first.span(), "`{first}` needs a name: write `{} = {first}`", known[0]);
            };
            let (name, span) = (name_of(ident), ident.span());
            if !known.contains(&name.as_str()) {
                bail!(span, "unknown option `{name}`: {}", suggest(&name, known));
            }
            if !repeatable.contains(&name.as_str())
                && settings.iter().any(|earlier| earlier.name == name)
            {
                bail!(span, "`{name}` is given twice: remove one");
            }
            settings.push(Setting { name, span, rest });
        }
        Ok(Self(settings))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Setting> {
        self.0.iter().filter(move |setting| setting.name == name)
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.all(name).next()
    }

    /// Reads an option's value, if the option is there.
    pub fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Setting) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(name).map(read).transpose()
    }

    /// The path of the `cached-runtime` crate.
    pub fn runtime(&self) -> Result<TokenStream> {
        let path = |setting: &Setting| match setting.literal() {
            Some(Lit::Str(text)) => text.parse::<syn::Path>(),
            _ => syn::parse2(setting.value()?),
        };
        Ok(self
            .read("crate", path)?
            .map_or_else(|| code!(::cached_runtime), ToTokens::into_token_stream))
    }

    /// The `Option<&Cache>` of `cache = …`.
    pub fn cache(&self, runtime: &TokenStream) -> Result<TokenStream> {
        Ok(match self.read("cache", Setting::expression)? {
            Some(cache) => {
                code_at!(cache.span() => ::core::option::Option::Some(#runtime::private::AsCache::as_cache(&#cache)))
            }
            None => code!(::core::option::Option::None),
        })
    }
}

impl Setting {
    /// What follows `=`.
    pub fn value(&self) -> Result<TokenStream> {
        if !is_punct(self.rest.first(), '=') || self.rest.len() == 1 {
            bail!(self.span, "`{0}` needs a value: write `{0} = …`", self.name);
        }
        let mut value = self.rest[1..].to_vec();
        // A `macro_rules!` fragment arrives in an invisible group.
        while let [TokenTree::Group(group)] = &value[..]
            && group.delimiter() == Delimiter::None
        {
            value = group.stream().into_iter().collect();
        }
        Ok(value.into_iter().collect())
    }

    pub fn flag(&self) -> Result<()> {
        if !self.rest.is_empty() {
            bail!(
                self.span,
                "`{0}` takes no value: write just `{0}`, and a comma before the next option",
                self.name
            );
        }
        Ok(())
    }

    /// What stands in parentheses after the name.
    pub fn list(&self) -> Option<TokenStream> {
        match &self.rest[..] {
            [TokenTree::Group(group)] if group.delimiter() == Delimiter::Parenthesis => {
                Some(group.stream())
            }
            _ => None,
        }
    }

    pub fn literal(&self) -> Option<Lit> {
        syn::parse2(self.value().ok()?).ok()
    }

    pub fn is_off(&self) -> bool {
        self.value().is_ok_and(|value| value.to_string().eq_ignore_ascii_case("off"))
    }

    pub fn is_closure(&self) -> bool {
        matches!(self.expression(), Ok(Expr::Closure(_)))
    }

    pub fn expression(&self) -> Result<Expr> {
        let value = self.value()?;
        syn::parse2(value.clone()).or_else(|_| {
            bail!(self.span, "`{value}` is not a value for `{}`: is a comma missing?", self.name);
        })
    }

    /// A `Duration` that is not zero.
    pub fn duration(&self) -> Result<TokenStream> {
        if self.is_off()
            || self.literal_duration()?.is_some_and(|duration| duration.as_millis() == 0)
        {
            bail!(self.span, "`{}` must be at least `1ms`", self.name);
        }
        self.duration_or_off()
    }

    /// A `Duration`, with zero for `off`.
    pub fn duration_or_off(&self) -> Result<TokenStream> {
        match if self.is_off() { Some(Duration::ZERO) } else { self.literal_duration()? } {
            Some(duration) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                Ok(code!(::core::time::Duration::new(#seconds, #nanos)))
            }
            None => self.typed(code!(::core::time::Duration)),
        }
    }

    fn literal_duration(&self) -> Result<Option<Duration>> {
        let Some(literal) = self.literal() else { return Ok(None) };
        let unit = UNITS.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(literal.suffix()));
        // An upper-case M could as well mean months.
        let seconds = number(&literal)
            .zip(unit.filter(|_| literal.suffix() != "M"))
            .map(|(count, (_, unit))| count * unit);
        match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(duration) => Ok(Some(duration)),
            None => bail!(
                literal.span(),
                "`{}` is not a duration: write `600` for seconds, `500ms`, `30s`, `10m`, `2h`, `1d` or a `Duration`",
                literal.to_token_stream()
            ),
        }
    }

    /// `10%` as 0.1.
    pub fn fraction(&self) -> Result<f64> {
        let mut tokens: Vec<TokenTree> = self.value()?.into_iter().collect();
        let has_sign = is_punct(tokens.pop().as_ref(), '%');
        let literal = syn::parse2::<Lit>(tokens.into_iter().collect())
            .ok()
            .filter(|literal| literal.suffix().is_empty());
        match literal.as_ref().and_then(number) {
            Some(percent) if has_sign && (0.0..=100.0).contains(&percent) => Ok(percent / 100.0),
            _ => bail!(
                self.span,
                "`{0}` is a percentage from 0% to 100%: write `{0} = 10%`",
                self.name
            ),
        }
    }

    /// A `usize` of at least one.
    pub fn count(&self) -> Result<TokenStream> {
        if self
            .literal()
            .is_some_and(|literal| !matches!(literal, Lit::Int(_)) || number(&literal) < Some(1.0))
        {
            bail!(self.span, "`{}` is a whole number of at least 1", self.name);
        }
        self.typed(code!(usize))
    }

    /// An `f64`, with zero for `off`.
    pub fn factor(&self) -> Result<TokenStream> {
        match self
            .literal()
            .map(|literal| number(&literal).filter(|factor| factor.is_finite() && *factor >= 0.0))
        {
            Some(Some(factor)) => Ok(code!(#factor)),
            Some(None) => bail!(self.span, "`{0}` is a number such as `1.0`, or `off`", self.name),
            None if self.is_off() => Ok(code!(0.0)),
            None => self.typed(code!(f64)),
        }
    }

    /// The expression, with a mismatch of types reported at the expression.
    pub fn typed(&self, ty: TokenStream) -> Result<TokenStream> {
        let value = self.expression()?;
        Ok(code!({ let value: #ty = #value; value }))
    }
}

fn number(literal: &Lit) -> Option<f64> {
    match literal {
        Lit::Int(number) => number.base10_parse().ok(),
        Lit::Float(number) => number.base10_parse().ok(),
        _ => None,
    }
}

/// Not at the commas of a turbofish or of a closure's parameters. No piece is empty.
pub fn split_at_commas(tokens: TokenStream) -> Vec<Vec<TokenTree>> {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let (mut pieces, mut start, mut angles, mut in_parameters) = (Vec::new(), 0, 0, false);
    for (index, token) in tokens.iter().enumerate() {
        let TokenTree::Punct(punct) = token else { continue };
        let before = |places, pair| index >= places && is_pair(&tokens, index - places, pair);
        match punct.as_char() {
            '<' if angles > 0 || before(2, [':', ':']) => angles += 1,
            '>' if angles > 0 && !before(1, ['-', '>']) => angles -= 1,
            '|' if in_parameters => in_parameters = false,
            '|' => {
                in_parameters = index == start + 2
                    || (index == start + 3 && tokens[index - 1].to_string() == "move")
            }
            ',' if angles == 0 && !in_parameters => {
                pieces.push(tokens[start..index].to_vec());
                start = index + 1;
            }
            _ => {}
        }
    }
    pieces.push(tokens[start..].to_vec());
    pieces.retain(|piece| !piece.is_empty());
    pieces
}
