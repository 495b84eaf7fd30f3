//! Branches, loops, calls, variables and tables.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::{Code, Expr, Finding};
use unmoor_ops::Data;

use super::Rule::*;
use super::{Call, Item, Table};
use crate::Result;

pub const RULES: Table = &[
    ("IF", Control(branch)),
    ("WHILE", Control(repeat)),
    ("STABLEHLO_COMPOSITE", Control(composite)),
    ("CALL_ONCE", Control(initialise)),
    ("VAR_HANDLE", Multiple(variable)),
    ("READ_VARIABLE", Single(read)),
    ("ASSIGN_VARIABLE", Control(assign)),
    ("HASHTABLE", Multiple(table)),
    ("HASHTABLE_IMPORT", Control(fill_table)),
    ("HASHTABLE_FIND", Single(look_up)),
    (
        "HASHTABLE_SIZE",
        Single(|c| Ok(c.b.ints(&[entries(c)?.0.len() as i64]))),
    ),
];

type Variables<'b> = BTreeMap<Rc<str>, Expr<'b>>;

/// The items and the variables that go into a region or come out of it.
#[derive(Clone)]
struct Passage<'b> {
    items: Vec<Item<'b>>,
    variables: Variables<'b>,
}

impl<'b> Passage<'b> {
    fn now(c: &Call<'_, '_, 'b>, items: Vec<Item<'b>>) -> Self {
        let variables = c.importer.state.borrow().variables.clone();
        c.b.count_work(variables.len());
        Self { items, variables }
    }

    fn values(&self) -> Vec<Expr<'b>> {
        let parts = self.items.iter().flat_map(Item::parts);
        parts.chain(self.variables.values().copied()).collect()
    }

    /// Whether the other has the same handles and variables, and the same sorts of item.
    fn is_like(&self, other: &Self) -> bool {
        let is_alike = |pair: (&Item, &Item)| match pair {
            (Item::Handle(own), Item::Handle(other)) => own == other,
            (own, other) => own.parts().len() == other.parts().len(),
        };
        self.variables.keys().eq(other.variables.keys())
            && self.items.len() == other.items.len()
            && self.items.iter().zip(&other.items).all(is_alike)
    }

    /// Takes other values in place of its own. It sets the variables, and gives the items.
    fn enter(&self, c: &Call<'_, '_, 'b>, values: &[Expr<'b>]) -> Vec<Item<'b>> {
        let mut values = values.iter().copied();
        let mut next = |old| values.next().unwrap_or(old);
        let replace = |item: &Item<'b>| match *item {
            Item::Data(Data::Real(value)) => next(value).into(),
            Item::Data(Data::Complex(a, b)) => Item::Data(Data::Complex(next(a), next(b))),
            Item::Handle(_) => item.clone(),
        };
        let items = self.items.iter().map(replace).collect();
        let variables = self
            .variables
            .iter()
            .map(|(name, &old)| (name.clone(), next(old)));
        c.importer.state.borrow_mut().variables = variables.collect();
        items
    }
}

fn unlike() -> Finding {
    Finding::unsupported(
        "the subgraphs of this branch or loop create variables, or return different ones",
    )
}

fn branch<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let condition = c.input(0)?.sole();
    let before = Passage::now(c, c.items()?.split_off(1));
    let graphs = [c.int(0)?, c.int(1)?];
    if let Some(truth) = condition.number() {
        return c
            .importer
            .call(graphs[usize::from(truth == 0.0)], &before.items);
    }
    c.b.check_nesting()?;
    let [(first_scope, first), (second_scope, second)] = graphs.map(|graph| {
        c.b.side(|| {
            let results = c.importer.call(graph, &before.enter(c, &[]));
            results.map(|results| Passage::now(c, results))
        })
    });
    before.enter(c, &[]);
    let (first, second) = (first?, second?);
    if !first.is_like(&second) {
        return Err(unlike());
    }
    let sides = [
        (first_scope, first.values()),
        (second_scope, second.values()),
    ];
    Ok(first.enter(c, &c.b.choose(condition, sides)))
}

fn repeat<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let (test, body) = (c.int(0)?, c.int(1)?);
    let before = Passage::now(c, c.items()?);
    let goes_on = |now: &Passage<'b>| {
        let results = c.importer.call(test, &now.items)?;
        if Passage::now(c, now.items.clone()).values() != now.values() {
            return Err(Finding::unsupported(
                "the loop's condition changes a variable",
            ));
        }
        match &results[..] {
            [truth] if truth.real()?.is_refused() => truth.real(),
            [truth] if truth.real()?.dtype() == DType::Bool => Ok(truth.real()?.sole()),
            _ => Err(Finding::invalid(
                "the loop's condition does not give one bool",
            )),
        }
    };
    let step = |values: &[Expr<'b>]| {
        let after = Passage::now(c, c.importer.call(body, &before.enter(c, values))?);
        if !after.is_like(&before) {
            return Err(unlike());
        }
        Ok([vec![goes_on(&after)?], after.values()].concat())
    };
    c.b.check_nesting()?;
    let initial = before.values();
    let last = c.b.repeat(
        c.b.int(i64::MAX),
        goes_on(&before)?,
        &initial,
        |_, values| {
            step(values).unwrap_or_else(|finding| vec![c.b.refuse(finding); 1 + values.len()])
        },
    );
    Ok(before.enter(c, &last))
}

/// It holds a graph that does what its name says.
fn composite<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    c.ignore(&[0, 2, 3, 4]);
    c.importer.call(c.int(1)?, &c.items()?)
}

fn initialise<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let graph = c.int(0)?;
    c.importer.state.borrow_mut().is_initialising = true;
    let results = c.importer.call(graph, &[]);
    c.importer.state.borrow_mut().is_initialising = false;
    results
}

fn variable<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let text = |slot| c.option(slot, c.operator.options.text(slot));
    let parts = [text(0)?, text(1)?];
    let name = parts.iter().filter(|part| !part.is_empty()).join("/");
    c.b.count_work(name.len() / 64);
    Ok(vec![Item::Handle(name.into())])
}

fn read<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let name = c.handle(0)?;
    let content = c.importer.state.borrow().variables.get(&name).copied();
    Ok(content.unwrap_or_else(|| {
        let cause = "the file holds no value for this variable, so LiteRT cannot run it either";
        let advice = "Convert the model that this file was made from.";
        let finding = Finding::new(Code::MissingWeights, cause, advice);
        c.b.refuse(finding.at(format!("{name:.200}")))
    }))
}

fn assign<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let name = c.handle(0)?;
    let value = c.input(1)?;
    if c.importer.state.borrow().is_initialising {
        c.importer.initialise(&name, value, c.tensor(1)?)?;
    } else {
        c.importer.state.borrow_mut().variables.insert(name, value);
    }
    Ok(Vec::new())
}

fn table<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    c.ignore(&[1, 2]);
    Ok(vec![Item::Handle(format!("table {}", c.int(0)?).into())])
}

fn fill_table<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let Some(keys) = c.input(1)?.flatten().constant() else {
        return Err(Finding::unsupported(
            "the keys of the table are not known until the model runs",
        ));
    };
    let content = (keys, c.input(2)?.flatten());
    // LiteRT fills a table only once.
    let mut state = c.importer.state.borrow_mut();
    state.tables.entry(c.handle(0)?).or_insert(content);
    Ok(Vec::new())
}

fn entries<'b>(c: &Call<'_, '_, 'b>) -> Result<(unmoor_graph::Tensor, Expr<'b>)> {
    let content = c.importer.state.borrow().tables.get(&c.handle(0)?).cloned();
    content.ok_or_else(|| Finding::unsupported("the table is not filled with constants"))
}

fn look_up<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let (keys, values) = entries(c)?;
    let with_default =
        c.b.concat(&[values, c.input(2)?.flatten().slice(0, 0, 1)], 0);
    Ok(with_default.gather(c.input(1)?.position_in(&keys), 0))
}
