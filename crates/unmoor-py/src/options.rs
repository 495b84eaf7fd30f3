//! Keyword arguments, as `unmoor/_options.py` leaves them, to the library's options.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use unmoor::Options;
use unmoor_options::{DECLARATIONS, Kind, Value};

use crate::findings::raise;

pub fn extract(given: &Bound<'_, PyDict>) -> PyResult<Options> {
    let py = given.py();
    let mut options = Options::default();
    for (keyword, argument) in given {
        let keyword: String = keyword.extract()?;
        let Some(option) = DECLARATIONS.iter().find(|option| option.keyword == keyword) else {
            return Err(PyTypeError::new_err(format!(
                "there is no option {keyword}"
            )));
        };
        match to_value(option.kind, &argument) {
            Ok(Some(value)) => (option.set)(&mut options, value).map_err(raise)?,
            Ok(None) => {}
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                let message = format!("option {keyword}: {}", error.value(py));
                return Err(PyTypeError::new_err(message));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(options)
}

/// `None` for a switch that is off.
fn to_value(kind: Kind, argument: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    Ok(Some(match kind {
        Kind::Switch => return Ok(argument.extract::<bool>()?.then_some(Value::On)),
        Kind::Number => Value::Number(argument.extract()?),
        Kind::Text => Value::Text(argument.extract()?),
        Kind::Path => Value::Path(argument.extract()?),
        Kind::List | Kind::WholeList | Kind::Shapes | Kind::Versions => {
            Value::List(argument.extract()?)
        }
        Kind::Choice(choices) => {
            let choice: String = argument.extract()?;
            if !choices.contains(&&*choice) {
                return Err(PyTypeError::new_err(format!("pass one of {choices:?}")));
            }
            Value::Text(choice)
        }
    }))
}

/// Each keyword, with the name of its form in `unmoor/_options.py`.
pub fn forms() -> Vec<(&'static str, &'static str)> {
    let form = |kind| match kind {
        Kind::List | Kind::WholeList => "names",
        Kind::Shapes => "shapes",
        Kind::Versions => "versions",
        Kind::Switch | Kind::Number | Kind::Text | Kind::Choice(_) | Kind::Path => "plain",
    };
    DECLARATIONS
        .iter()
        .map(|option| (option.keyword, form(option.kind)))
        .collect()
}
