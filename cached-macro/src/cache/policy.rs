//! The options that are plain values, as assignments to the runtime's fields.

use proc_macro2::{Ident, Span, TokenStream};
use syn::Result;
use syn::spanned::Spanned;
use xxhash_rust::xxh3::xxh3_64;

use super::model::Model;
use crate::name::Name;
use crate::option::{Options, Setting};
use crate::tokens::suggest;

const CODECS: [&str; 4] = ["msgpack", "json", "bincode", "none"];

type Read = fn(&Setting) -> Result<TokenStream>;

fn some(value: TokenStream) -> TokenStream {
    code!(::core::option::Option::Some(#value))
}

fn fraction(setting: &Setting) -> Result<TokenStream> {
    setting.fraction().map(|fraction| code!(#fraction))
}

fn assign(target: &TokenStream, setting: &Setting, read: Read) -> Result<TokenStream> {
    let (field, value) = (Ident::new(&setting.name, Span::call_site()), read(setting)?);
    Ok(code!(#target.#field = #value;))
}

impl Model {
    /// Sets what a read needs, on `call`.
    pub(super) fn policy(&self) -> Result<TokenStream> {
        let fields: [(&str, Read); 8] = [
            ("jitter", fraction),
            ("refresh_ahead", fraction),
            ("stale", Setting::duration),
            ("stale_if_error", Setting::duration),
            ("local", Setting::duration),
            ("soft_timeout", |setting| setting.duration().map(some)),
            ("max_loads", |setting| setting.count().map(some)),
            ("copies", Setting::count),
        ];
        let (policy, mut code) = (code!(call.policy()), TokenStream::new());
        for (name, read) in fields {
            code.extend(
                self.active(name).map(|setting| assign(&policy, setting, read)).transpose()?,
            );
        }
        code.extend(
            self.options.read("xfetch", |setting| assign(&policy, setting, Setting::factor))?,
        );
        code.extend(self.active("lock").map(|setting| lock(&policy, setting)).transpose()?);
        code.extend(
            self.options
                .read("codec", |setting| self.codec(setting))?
                .map(|codec| code!(#policy.codec = #codec;)),
        );
        if let Some(weigher) = self.options.read("weigher", Setting::expression)? {
            let probe = self.generate_value_probe();
            let weigher = some(code_at!(weigher.span() => #probe.create_weigher(#weigher)));
            code.extend(code!(#policy.weigher = #weigher;));
        }
        let result_tags = self.tags.iter().filter(|tag| tag.uses_result);
        let (runtime, tags) =
            (&self.runtime, Vec::from_iter(result_tags.map(|tag| tag.registration(&self.runtime))));
        code.extend((!tags.is_empty()).then(
            || code!(#policy.result_tags = const { &[#(#runtime::private::Use::#tags),*] };),
        ));
        code.extend(
            self.options
                .all("ttl")
                .any(Setting::is_closure)
                .then(|| code!(#policy.has_deadline = true;)),
        );
        code.extend(self.background_option().map(|_| code!(#policy.loads_in_background = true;)));
        Ok(code)
    }

    /// Sets what only a load needs, on `load`.
    pub(super) fn ttls(&self) -> Result<TokenStream> {
        let fields: [(&str, Read); 3] = [
            ("ttl", |setting| setting.duration().map(some)),
            ("negative_ttl", |setting| setting.duration_or_off().map(some)),
            ("error_ttl", Setting::duration_or_off),
        ];
        let setting =
            |name| self.options.get(name).filter(|setting| name != "ttl" || !setting.is_closure());
        fields
            .into_iter()
            .filter_map(|(name, read)| Some(assign(&code!(load.ttls()), setting(name)?, read)))
            .collect()
    }

    /// Equal for two functions that may use each other's values in the local tier.
    pub(super) fn signature(&self) -> Result<u64> {
        let mut parts: Vec<String> = self.tags.iter().map(Name::outline).collect();
        parts.sort();
        parts.extend(
            self.active("local").map(Setting::duration).transpose()?.map(|local| local.to_string()),
        );
        parts.extend(self.options.get("shared").map(|shared| shared.name.clone()));
        Ok(if parts.is_empty() { 0 } else { xxh3_64(parts.join(" ").as_bytes()).max(1) })
    }

    pub(super) fn has_no_codec(&self) -> bool {
        let value = self.options.get("codec").and_then(|codec| codec.value().ok());
        value.is_some_and(|value| value.to_string().trim_matches('"').eq_ignore_ascii_case("none"))
    }

    fn codec(&self, setting: &Setting) -> Result<TokenStream> {
        let (runtime, written) = (&self.runtime, setting.value()?.to_string());
        match written.trim_matches('"').to_lowercase().as_str() {
            // Only an error under `error_ttl` is encoded then.
            "msgpack" | "none" => Ok(code!(#runtime::Codec::Msgpack)),
            "json" => Ok(code!(#runtime::Codec::Json)),
            "bincode" => Ok(code_at!(setting.span => #runtime::private::bincode!())),
            other => bail!(setting.span, "unknown codec `{written}`: {}", suggest(other, &CODECS)),
        }
    }
}

fn lock(policy: &TokenStream, setting: &Setting) -> Result<TokenStream> {
    if setting.list().is_none() && setting.flag().is_err() {
        bail!(
            setting.span,
            "write `lock` or `lock(lease = 5s, wait = 30s)`, and a comma before the next option"
        );
    }
    let limits = Options::parse(setting.list().unwrap_or_default(), &["lease", "wait"], &[])?;
    let limits = limits
        .all("lease")
        .chain(limits.all("wait"))
        .map(|limit| assign(policy, limit, Setting::duration));
    [Ok(code!(#policy.lock = true;))].into_iter().chain(limits).collect()
}
