//! The parts of a function call that we support.

use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::CompileError;

pub(crate) struct Call<'a> {
    /// In lower case.
    pub name: String,
    pub is_distinct: bool,
    /// `None` stands for `*`.
    pub arguments: Vec<Option<&'a ast::Expr>>,
    pub filter: Option<&'a ast::Expr>,
}

impl<'a> Call<'a> {
    pub fn new(function: &'a ast::Function) -> Result<Self, CompileError> {
        let (FunctionArguments::None, FunctionArguments::List(list)) =
            (&function.parameters, &function.args)
        else {
            return Err(CompileError::unsupported());
        };
        if !list.clauses.is_empty() {
            return Err(CompileError::unsupported());
        }
        let argument = |argument: &'a FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(Some(expr)),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Ok(None),
            _ => Err(CompileError::unsupported()),
        };
        Ok(Call {
            name: function.name.to_string().to_lowercase(),
            is_distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            arguments: list.args.iter().map(argument).collect::<Result<_, _>>()?,
            filter: function.filter.as_deref(),
        })
    }

    /// Refuses the forms that only an aggregate takes.
    pub fn check_is_scalar(&self) -> Result<(), CompileError> {
        if self.is_distinct || self.filter.is_some() || self.arguments.iter().any(Option::is_none) {
            let name = self.name.to_uppercase();
            return Err(CompileError::new(format!("{name} does not take DISTINCT, FILTER or `*`")));
        }
        Ok(())
    }
}
