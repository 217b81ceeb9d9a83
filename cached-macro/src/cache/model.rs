//! A cached function and its options, checked against each other.

use proc_macro2::{Ident, Span, TokenStream};
use syn::Result;

use crate::function::Function;
use crate::name::{Name, Scope};
use crate::option::{Options, Setting};
use crate::tokens::{mentions, name_of, quoted};

const OPTIONS: [&str; 28] = [
    "key",
    "ttl",
    "jitter",
    "skip",
    "tag",
    "lock",
    "xfetch",
    "negative_ttl",
    "error_ttl",
    "stale_if_error",
    "transient",
    "stale",
    "refresh_ahead",
    "soft_timeout",
    "max_loads",
    "local",
    "copies",
    "bloom",
    "when",
    "keep",
    "weigher",
    "batch",
    "shared",
    "committed",
    "external",
    "codec",
    "cache",
    "crate",
];

/// Options that cannot stand together, and why.
const CONFLICTS: [(&str, &str, &str); 2] = [
    ("error_ttl", "batch", "a batch's error belongs to no one id"),
    ("copies", "batch", "a batch reads each id once, from its own shard"),
];

pub struct Model {
    pub function: Function,
    pub options: Options,
    pub runtime: TokenStream,
    pub variables: Vec<Ident>,
    pub key: Name,
    pub tags: Vec<Name>,
    /// The argument with the ids of a batch.
    pub batch: Option<Ident>,
}

impl Model {
    pub fn parse(options: TokenStream, item: TokenStream) -> Result<Self> {
        let function = Function::parse(item, "cache")?;
        let options = Options::parse(options, &OPTIONS, &["tag", "skip"])?;
        let variables = function.bindings();
        let Some(key) = options.read("key", |key| Name::parse(key, &function))? else {
            let name = name_of(&function.item.sig.ident);
            let parts: String =
                variables.iter().map(|variable| format!(":<{}>", name_of(variable))).collect();
            bail!(
                Span::call_site(),
                "`key` is missing: add one such as `key = \"v1:{name}{parts}\"`"
            );
        };
        if options.get("ttl").is_none() {
            bail!(
                Span::call_site(),
                "`ttl` is missing: add one such as `ttl = 10m`; nothing is cached for ever"
            );
        }
        if key.uses_result {
            bail!(
                key.span,
                "a key cannot name `return`, since it is needed before the body runs: use a `tag`"
            );
        }
        if mentions(&function.output, "impl") {
            bail!(
                function.item.sig.ident.span(),
                "a cached function names its return type: replace the `impl Trait`"
            );
        }
        let tags =
            options.all("tag").map(|tag| Name::parse(tag, &function)).collect::<Result<_>>()?;
        let mut model = Self {
            runtime: options.runtime()?,
            function,
            options,
            variables,
            key,
            tags,
            batch: None,
        };
        model.batch = model.batch_argument()?;
        model.check_combinations()?;
        Ok(model)
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { runtime: &self.runtime, variables: &self.variables, batch: self.batch.as_ref() }
    }

    /// The option, unless it is absent or `off`.
    pub fn active(&self, name: &str) -> Option<&Setting> {
        self.options.get(name).filter(|setting| !setting.is_off())
    }

    /// The first active one of `names`.
    pub fn any_of(&self, names: &[&str]) -> Option<&Setting> {
        names.iter().find_map(|name| self.active(name))
    }

    fn batch_argument(&self) -> Result<Option<Ident>> {
        let mut collections = self.key.collections.clone();
        collections.dedup();
        let is_argument = |ids: &&Ident| collections == [name_of(ids)];
        let ids = self
            .function
            .parameters
            .iter()
            .filter_map(|parameter| parameter.whole.as_ref())
            .find(is_argument);
        match (self.options.read("batch", Setting::flag)?, collections.first(), ids) {
            (None, None, _) => Ok(None),
            (None, Some(ids), _) => bail!(
                self.key.span,
                "`{ids}[]` makes one key for each element: add `batch`, or drop the `[]`"
            ),
            (Some(()), _, Some(ids)) => Ok(Some(ids.clone())),
            (Some(()), _, None) => bail!(
                self.key.span,
                "the key of a `batch` runs over one argument, as in \"v1:product:<ids[]>\""
            ),
        }
    }

    fn check_combinations(&self) -> Result<()> {
        for (one, other, why) in CONFLICTS {
            if let (Some(setting), Some(_)) = (self.active(one), self.active(other)) {
                bail!(setting.span, "`{one}` conflicts with `{other}`, because {why}: remove one");
            }
        }
        if let Some(setting) = self
            .any_of(&["stale", "stale_if_error"])
            .filter(|_| self.options.all("ttl").any(Setting::is_closure))
        {
            bail!(
                setting.span,
                "`{}` conflicts with a closure for `ttl`, past which nothing is served: remove one",
                setting.name
            );
        }
        if let Some(setting) =
            self.any_of(&["lock", "local", "copies", "bloom"]).filter(|_| self.has_no_codec())
        {
            bail!(
                setting.span,
                "`{}` conflicts with `codec = none`, under which each process loads and keeps its own value: remove one",
                setting.name
            );
        }
        for (option, needs) in [
            ("soft_timeout", &["stale_if_error"][..]),
            ("transient", &["stale_if_error", "error_ttl"]),
        ] {
            if let (Some(setting), None) = (self.active(option), self.any_of(needs)) {
                bail!(
                    setting.span,
                    "`{option}` does nothing alone: add {}",
                    quoted(needs).replace(", ", " or ")
                );
            }
        }
        if let Some(ids) = self.batch.as_ref().map(name_of)
            && let Some(name) =
                self.tags.iter().chain([&self.key]).find(|name| name.takes_whole(&ids))
        {
            bail!(name.span, "in a `batch` each entry has one id: write `<{ids}[]>`");
        }
        if let Some(bloom) = self.active("bloom").filter(|_| self.key.is_constant()) {
            bail!(
                bloom.span,
                "`bloom` needs a key with a placeholder, which is the id that the filter knows"
            );
        }
        Ok(())
    }
}
