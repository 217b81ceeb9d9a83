//! Checks that the imports of `cached-runtime` point one way.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

/// For a module, its children. Each may import only those before it.
const LAYERS: [(&str, &str); 4] = [
    (
        "",
        "sync uptime per_process per_thread random clock error credentials key codec entry database \
         registry stats local store invalidation counter_store engine cache contexts \
         blocking bloom counter private manual testing",
    ),
    ("engine", "model singleflight services call read claim fill load wait lookup"),
    ("invalidation", "target send retry invalidator scope portable"),
    ("store::redis", "protocol connection batch health topology"),
];

type ModulePath = Vec<String>;

/// Collects the paths that start with `crate` or `super`, as absolute ones.
struct ImportCollector {
    module: ModulePath,
    imports: Vec<ModulePath>,
}

impl ImportCollector {
    fn add_path(&mut self, segments: &[String]) {
        let super_count = segments.iter().take_while(|segment| *segment == "super").count();
        if segments.first().is_some_and(|first| first == "crate") {
            self.imports.push(segments[1..].to_vec());
        } else if super_count > 0 {
            let parent = &self.module[..self.module.len() - super_count];
            self.imports.push([parent, &segments[super_count..]].concat());
        }
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let extend = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&extend(&path.ident), &path.tree),
            UseTree::Name(name) => self.add_path(&extend(&name.ident)),
            UseTree::Rename(rename) => self.add_path(&extend(&rename.ident)),
            UseTree::Glob(_) => self.add_path(prefix),
            UseTree::Group(group) => {
                group.items.iter().for_each(|item| self.add_tree(prefix, item))
            }
        }
    }
}

impl Visit<'_> for ImportCollector {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(&Vec::from_iter(
            path.segments.iter().map(|segment| segment.ident.to_string()),
        ));
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }
}

fn list_source_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files =
        paths.flat_map(|path| if path.is_dir() { list_source_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The name of the child of `parent` that `path` is in.
fn get_child<'a>(parent: &str, path: &'a [String]) -> Option<&'a str> {
    let parent = Vec::from_iter(parent.split_terminator("::").map(str::to_owned));
    path.strip_prefix(&parent[..])?.first().map(String::as_str)
}

fn find_violations(module: &ModulePath, source: &str) -> BTreeSet<String> {
    let mut collector = ImportCollector { module: module.clone(), imports: Vec::new() };
    collector.visit_file(&syn::parse_file(source).unwrap());
    let (name, mut violations) = (module.join("::"), BTreeSet::new());
    for (parent, children) in LAYERS {
        let get_rank = |child| children.split_whitespace().position(|other| other == child);
        let Some(own) = get_child(parent, module) else { continue };
        let Some(own_rank) = get_rank(own) else {
            violations.insert(format!("`{own}` is missing from `LAYERS`"));
            continue;
        };
        for import in &collector.imports {
            if get_child(parent, import).and_then(get_rank).is_some_and(|rank| rank > own_rank) {
                violations.insert(format!("`{name}` imports `{}`", import.join("::")));
            }
        }
    }
    violations
}

#[test]
fn each_module_imports_only_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("cached-runtime/src");
    let mut violations = BTreeSet::new();
    for file in list_source_files(&root) {
        let relative_path = file.strip_prefix(&root).unwrap().with_extension("");
        let segments = relative_path.iter().map(|segment| segment.to_str().unwrap().to_owned());
        let module = segments.filter(|segment| segment != "mod" && segment != "lib").collect();
        violations.extend(find_violations(&module, &fs::read_to_string(&file).unwrap()));
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn an_import_of_a_higher_layer_is_reported() {
    let module = ["engine", "read", "fetch"].map(str::to_owned).to_vec();
    let source =
        "use crate::{engine::{call::A, fill::B}, cache::C}; fn f() { super::super::wait::g() }";
    let imports = ["cache::C", "engine::fill::B", "engine::wait::g"];
    let expected = imports.map(|import| format!("`engine::read::fetch` imports `{import}`"));
    assert_eq!(find_violations(&module, source), expected.into());
}
