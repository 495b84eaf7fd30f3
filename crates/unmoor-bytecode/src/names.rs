//! What the names in some code tell before it is evaluated.

use itertools::Itertools;
use unmoor_formats::marshal::Code;

use crate::Setting;
use crate::instruction::Instruction;
use crate::modules::is_known_global;
use crate::reading::Program;

/// Names by which code reaches files, processes, the network or other code.
const DANGEROUS: &str = "__builtins__ __globals__ __import__ __subclasses__ builtins check_output \
    ctypes exec execfile gfile http importlib load_library load_op_library marshal open os pathlib \
    pickle popen Popen pty read_file requests runpy save savetxt shutil socket subprocess sys \
    system tofile urllib urlopen webbrowser write write_file get_file";

/// The names that no function of tensors has a use for.
pub fn dangerous(codes: &[Code], programs: &[Program]) -> Vec<String> {
    let is_dangerous = |name: &&str| {
        let package = name.split('.').next().unwrap_or(name);
        DANGEROUS.split_whitespace().any(|own| own == package)
    };
    let names = codes
        .iter()
        .flat_map(|code| &code.names)
        .map(|name| &**name);
    let mut found = names.unique().filter(is_dangerous).collect_vec();
    // As attributes these are Keras's K.eval and model.compile.
    for code_runner in ["eval", "compile"] {
        let is_named = codes
            .iter()
            .flat_map(|code| &code.names)
            .any(|name| &**name == code_runner);
        let is_global = |program| globals(program).any(|name| name == code_runner);
        if is_named && (programs.is_empty() || programs.iter().any(is_global)) {
            found.push(code_runner);
        }
    }
    found.into_iter().map(str::to_owned).collect()
}

fn globals(program: &Program) -> impl Iterator<Item = &str> {
    let instructions = program.instructions.iter().flatten();
    instructions.filter_map(|instruction| match instruction {
        Instruction::LoadGlobal(name) => Some(&**name),
        _ => None,
    })
}

/// The global names whose meaning nothing tells.
pub fn unknown_globals<'a>(program: &'a Program, setting: &Setting) -> Vec<&'a str> {
    let names = globals(program).unique();
    names
        .filter(|name| !is_known_global(setting, name))
        .collect()
}
