//! Parses a crate's source files, and resolves each path in them to the item that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// The segments of a path. An absolute path starts with `crate`, or with another crate's name.
pub type Segments = Vec<String>;

/// One path, from a `use` item, from code or from a macro's arguments.
pub struct Reference {
    pub file: String,
    pub module: Segments,
    pub written: Segments,
    in_test_item: bool,
}

#[derive(Default)]
pub struct Crate {
    /// The text of each file, by its path in the repository.
    pub files: BTreeMap<String, String>,
    pub modules: BTreeSet<Segments>,
    pub references: Vec<Reference>,
    /// The files that have a condition on `target_os`.
    pub os_conditions: BTreeSet<String>,
    test_modules: BTreeSet<Segments>,
    definitions: BTreeSet<Segments>,
    /// The path as written in each `use`, by the absolute name that the `use` introduces.
    imports: BTreeMap<Segments, Segments>,
    /// The paths that each module imports with `*`.
    globs: BTreeMap<Segments, Vec<Segments>>,
}

impl Crate {
    /// Reads every Rust file under `directory`, which is relative to the repository.
    pub fn read(directory: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut files = BTreeMap::new();
        let mut pending = vec![root.join(directory)];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(root).unwrap().display().to_string();
                files.insert(name, std::fs::read_to_string(&path).unwrap());
            }
        }
        assert!(files.contains_key(&format!("{directory}/lib.rs")));
        Self::parse(files)
    }

    pub fn parse(files: BTreeMap<String, String>) -> Self {
        let mut parsed = Self::default();
        for (file, text) in &files {
            let syntax = syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}"));
            let module = module_of(file);
            parsed.modules.insert(module.clone());
            let mut visitor = Visitor {
                found: &mut parsed,
                file,
                module,
                in_test_item: false,
            };
            visitor.visit_file(&syntax);
        }
        Self { files, ..parsed }
    }

    /// Whether the reference is compiled only under `cfg(test)`.
    pub fn is_test(&self, reference: &Reference) -> bool {
        let contains = |module: &Segments| reference.module.starts_with(module);
        reference.in_test_item || self.test_modules.iter().any(contains)
    }

    /// The absolute path at which the item is defined, through every import and re-export.
    pub fn target(&self, reference: &Reference) -> Segments {
        self.resolve(&reference.module, &reference.written, &mut Vec::new())
    }

    fn resolve(&self, module: &[String], path: &[String], open: &mut Vec<Segments>) -> Segments {
        let mut at = module.to_vec();
        for (position, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.truncate(1),
                "super" => drop(at.pop()),
                "self" => {}
                _ => match self.look_up(&at, name, open) {
                    Some(found) => at = found,
                    None if position == 0 => at = vec![name.clone()],
                    None => at.push(name.clone()),
                },
            }
        }
        at
    }

    /// `open` holds the look-ups under way, since `use anyhow::anyhow` leads back to itself.
    fn look_up(&self, module: &[String], name: &str, open: &mut Vec<Segments>) -> Option<Segments> {
        let full = child(module, name);
        if self.modules.contains(&full) || self.definitions.contains(&full) {
            return Some(full);
        }
        if open.contains(&full) {
            return None;
        }
        open.push(full.clone());
        let found = match self.imports.get(&full) {
            Some(path) => Some(self.resolve(module, path, open)),
            None => self
                .globs
                .get(module)
                .into_iter()
                .flatten()
                .find_map(|glob| {
                    let source = self.resolve(module, glob, open);
                    self.look_up(&source, name, open)
                }),
        };
        open.pop();
        found
    }
}

fn child(module: &[String], name: &str) -> Segments {
    [module, &[name.to_owned()]].concat()
}

/// `core/src/a/b.rs` is the module `crate::a::b`.
fn module_of(file: &str) -> Segments {
    let (_, inside) = file.trim_end_matches(".rs").split_once("src/").unwrap();
    let mut module = vec!["crate".to_owned()];
    if !matches!(inside, "lib" | "main") {
        module.extend(inside.split('/').map(String::from));
    }
    module
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

struct Visitor<'a> {
    found: &'a mut Crate,
    file: &'a str,
    module: Segments,
    in_test_item: bool,
}

impl Visitor<'_> {
    fn refer(&mut self, written: Segments) {
        self.found.references.push(Reference {
            file: self.file.to_owned(),
            module: self.module.clone(),
            written,
            in_test_item: self.in_test_item,
        });
    }

    /// A lone lower-case name is left out: it is mostly a variable, and may be named like a module.
    fn refer_inline(&mut self, path: Segments) {
        if path.len() > 1 || path.iter().any(|name| name.starts_with(char::is_uppercase)) {
            self.refer(path);
        }
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
            UseTree::Path(path) => {
                return self.import(&child(prefix, &path.ident.to_string()), &path.tree);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(prefix, tree));
            }
            UseTree::Glob(_) => {
                let globs = self.found.globs.entry(self.module.clone()).or_default();
                globs.push(prefix.to_vec());
                return self.refer(prefix.to_vec());
            }
        };
        let mut path = prefix.to_vec();
        if name != "self" {
            path.push(name.to_string());
        }
        let alias = alias.or(path.last().cloned()).unwrap();
        let introduced = child(&self.module, &alias);
        self.found.imports.insert(introduced, path.clone());
        self.refer(path);
    }

    /// Finds the paths in a macro's or an attribute's arguments, which syn leaves unparsed.
    fn scan(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut after_separator = false;
        for token in tokens {
            match token {
                TokenTree::Punct(colon) if colon.as_char() == ':' => {
                    after_separator |= colon.spacing() == Spacing::Joint;
                    continue;
                }
                TokenTree::Ident(name) => {
                    if name == "target_os" {
                        self.found.os_conditions.insert(self.file.to_owned());
                    }
                    if !after_separator {
                        self.refer_inline(std::mem::take(&mut path));
                    }
                    path.push(name.to_string());
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => self.refer_inline(std::mem::take(&mut path)),
            }
            after_separator = false;
        }
        self.refer_inline(path);
    }

    fn within(&mut self, attributes: &[Attribute], visit: impl FnOnce(&mut Self)) {
        let outer = self.in_test_item;
        self.in_test_item |= attributes.iter().any(is_cfg_test);
        visit(self);
        self.in_test_item = outer;
    }
}

impl Visit<'_> for Visitor<'_> {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        let defined = name.map(|name| child(&self.module, &name.to_string()));
        self.found.definitions.extend(defined);
        self.within(attributes, |this| visit::visit_item(this, item));
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        self.within(&item.attrs, |this| visit::visit_impl_item_fn(this, item));
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let inner = child(&self.module, &item.ident.to_string());
        if item.attrs.iter().any(is_cfg_test) {
            self.found.test_modules.insert(inner.clone());
        }
        self.found.modules.insert(inner.clone());
        let outer = std::mem::replace(&mut self.module, inner);
        visit::visit_item_mod(self, item);
        self.module = outer;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
        visit::visit_item_use(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|part| part.ident.to_string());
        self.refer_inline(names.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.visit_path(&list.path);
        self.scan(list.tokens.clone());
    }
}
