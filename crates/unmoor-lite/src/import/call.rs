//! One op as its rule sees it.

use std::cell::Cell;
use std::rc::Rc;

use itertools::Itertools;
use unmoor_formats::lite::{Checked, Operator, Scalar};
use unmoor_model::{Builder, Expr, Finding};
use unmoor_ops::{Data, NamedCall};

use super::{Importer, Item, Items};
use crate::tensors::Declared;
use crate::{Result, opcodes};

/// No op has more options than this.
const MAX_SLOTS: usize = 32;

pub struct Call<'a, 'f, 'b> {
    pub b: &'b Builder,
    pub importer: &'a Importer<'f, 'b>,
    pub subgraph: usize,
    pub operator: &'f Operator,
    /// `None` for one that is left out, or is the op's own state.
    inputs: Vec<Option<Item<'b>>>,
    /// One bit for each option that was read.
    read: Cell<u32>,
}

fn missing(position: usize) -> Finding {
    Finding::invalid(format!("input {position} is missing"))
}

impl<'a, 'f, 'b> Call<'a, 'f, 'b> {
    pub fn new(
        importer: &'a Importer<'f, 'b>,
        subgraph: usize,
        operator: &'f Operator,
        items: &Items<'b>,
    ) -> Self {
        let input = |position: &Option<usize>| {
            let is_state = importer.declared(subgraph, (*position)?).own.is_state;
            let position = position.filter(|position| !is_state || items.contains_key(position))?;
            Some(importer.item(subgraph, position, items))
        };
        Self {
            b: importer.b,
            importer,
            subgraph,
            operator,
            inputs: operator.inputs.iter().map(input).collect(),
            read: Cell::new(0),
        }
    }

    pub fn name(&self) -> String {
        opcodes::name(&self.operator.code)
    }

    /// The values that it takes.
    pub fn values(&self) -> Vec<Expr<'b>> {
        self.inputs.iter().flatten().flat_map(Item::parts).collect()
    }

    /// The variables and tables that it takes.
    pub fn handles(&self) -> Vec<Rc<str>> {
        let handle = |position| self.handle(position).ok();
        (0..self.inputs.len()).filter_map(handle).collect()
    }

    /// The value that stands for its outputs if it cannot be converted.
    pub fn refuse(&self, finding: Finding) -> Expr<'b> {
        self.b.refuse_after(Some(finding), &self.values())
    }

    pub fn item(&self, position: usize) -> Result<Item<'b>> {
        let item = self.inputs.get(position).cloned().flatten();
        item.ok_or_else(|| missing(position))
    }

    pub fn items(&self) -> Result<Vec<Item<'b>>> {
        (0..self.inputs.len()).map(|at| self.item(at)).collect()
    }

    pub fn handle(&self, position: usize) -> Result<Rc<str>> {
        match self.item(position)? {
            Item::Handle(name) => Ok(name),
            Item::Data(_) => Err(Finding::unsupported(
                "the variable or table that this op uses is not known until the model runs",
            )),
        }
    }

    /// An input, as the real numbers that it stands for.
    pub fn input(&self, position: usize) -> Result<Expr<'b>> {
        self.item(position)?.real()
    }

    /// The first `N` inputs.
    pub fn first<const N: usize>(&self) -> Result<[Expr<'b>; N]> {
        let inputs: Vec<Expr> = (0..N).map(|at| self.input(at)).try_collect()?;
        Ok(std::array::from_fn(|at| inputs[at]))
    }

    pub fn optional(&self, position: usize) -> Result<Option<Expr<'b>>> {
        let given = self.item(position).ok().map(|item| item.real());
        // Early converters leave an input out by giving it no elements.
        let has_elements = |input: &Expr| input.constant().is_none_or(|own| !own.is_empty());
        Ok(given.transpose()?.filter(has_elements))
    }

    /// The same, as real numbers even if it is a quantised int32 or int64.
    pub fn bias(&self, position: usize) -> Result<Option<Expr<'b>>> {
        let Some(input) = self.optional(position)? else {
            return Ok(None);
        };
        Ok(Some(match self.tensor(position)?.quantisation()? {
            _ if input.dtype().is_float() => input,
            Some(own) if input.dtype().width() == 4 && own.zero.is_all(0.0) => {
                own.dequantise(input)
            }
            // ONNX dequantises neither int64, nor int32 with a zero point.
            Some(own) => own.dequantise_in_floats(input),
            None => input,
        }))
    }

    /// The position in the graph of an input's tensor.
    pub fn position(&self, input: usize) -> Result<usize> {
        let position = self.operator.inputs.get(input).copied().flatten();
        position.ok_or_else(|| missing(input))
    }

    /// The tensor of an input.
    pub fn tensor(&self, input: usize) -> Result<Declared<'f, 'b>> {
        Ok(self.importer.declared(self.subgraph, self.position(input)?))
    }

    /// The tensor of the first output.
    pub fn result(&self) -> Result<Declared<'f, 'b>> {
        match self.operator.outputs.first() {
            Some(&position) => Ok(self.importer.declared(self.subgraph, position)),
            None => Err(Finding::invalid("this op has no output")),
        }
    }

    /// A call of a TensorFlow op, with no inputs yet.
    pub fn op(&self, name: &str) -> NamedCall<'b> {
        NamedCall::new(self.b, name)
    }

    /// Adds all inputs to a call.
    pub fn with_inputs(&self, mut call: NamedCall<'b>) -> Result<NamedCall<'b>> {
        for item in self.items()? {
            let Item::Data(data) = item else {
                return Err(Finding::unsupported(
                    "this op is given a variable or a table where unmoor needs a tensor",
                ));
            };
            call = call.input(data);
        }
        Ok(call)
    }

    /// Marks options that make no difference here.
    pub fn ignore(&self, slots: &[usize]) {
        for slot in slots {
            self.read.set(self.read.get() | 1 << slot);
        }
    }

    /// What was read of an option, which now counts as read.
    pub fn option<T>(&self, slot: usize, value: Checked<T>) -> Result<T> {
        self.ignore(&[slot]);
        value.map_err(|cause| Finding::invalid(format!("this op's options are corrupt: {cause}")))
    }

    pub fn number<T: Scalar>(&self, slot: usize, default: T) -> Result<T> {
        self.option(slot, self.operator.options.number(slot, default))
    }

    /// An int32 option whose default is 0.
    pub fn int(&self, slot: usize) -> Result<i64> {
        self.number(slot, 0_i32).map(i64::from)
    }

    /// A float option whose default is 0.
    pub fn float(&self, slot: usize) -> Result<f64> {
        self.number(slot, 0_f32).map(f64::from)
    }

    /// An option that chooses among numbered cases.
    pub fn case(&self, slot: usize) -> Result<u8> {
        self.number(slot, 0)
    }

    pub fn flag(&self, slot: usize) -> Result<bool> {
        Ok(self.case(slot)? != 0)
    }

    /// An option that is a vector of int32.
    pub fn ints(&self, slot: usize) -> Result<Vec<i64>> {
        let numbers = self.option(slot, self.operator.options.numbers::<i32>(slot))?;
        self.b.count_work(numbers.len());
        Ok(numbers.into_iter().map(i64::from).collect())
    }

    /// Refuses an option that the rule did not read, since it may change the result.
    pub fn check_all_read(&self) -> Result<()> {
        let is_unread = |&slot: &usize| self.read.get() & 1 << slot == 0;
        match (0..MAX_SLOTS)
            .filter(is_unread)
            .find(|&slot| self.operator.options.has(slot))
        {
            Some(slot) => Err(Finding::unsupported(format!(
                "option {slot} of {} is set, and unmoor does not know what it does",
                self.name()
            ))),
            None => Ok(()),
        }
    }

    /// What the outputs hold once a rule's results are written to them.
    pub fn store(&self, results: Vec<Item<'b>>) -> Result<Vec<Item<'b>>> {
        let outputs = &self.operator.outputs;
        if let Some(refusal) = results.first().and_then(|first| first.real().ok())
            && refusal.is_refused()
            && results.len() == 1
        {
            return Ok(vec![refusal.into(); outputs.len()]);
        }
        if results.len() < outputs.len() {
            return Err(Finding::invalid(
                "the file lists more outputs for this op than the op gives",
            ));
        }
        let store = |(&position, item)| match item {
            Item::Data(Data::Real(value)) => {
                let tensor = self.importer.declared(self.subgraph, position);
                Ok(tensor.holding(value)?.into())
            }
            other => Ok(other),
        };
        outputs.iter().zip(results).map(store).collect()
    }
}
