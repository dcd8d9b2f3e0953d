//! Errors whose cause the runner acts on.
//!
//! [`Error`] is for a person to read. It can hold neither a cause nor a source, since other programs
//! build it as a literal. So where the runner must tell one cause from another, as in saving a child's
//! work, functions give a [`TypedError`], which becomes an `Error` only when nothing is left to decide.

use std::{fmt, io, path::Path};

use super::error::Error;

pub(crate) type TypedResult<T> = Result<T, TypedError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TypedError {
    /// A system call failed.
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    /// A change set is larger than a run may have. The text says in what way.
    #[error("{0}")]
    TooLarge(String),
    /// Nothing is decided by the cause of this one.
    #[error(transparent)]
    Other(#[from] Error),
}

impl TypedError {
    /// Whether a system call failed for want of disk space.
    fn is_full_disk(&self) -> bool {
        let Self::System { source, .. } = self else { return false };
        matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}

impl From<terrarium_receipt::Malformed> for TypedError {
    fn from(error: terrarium_receipt::Malformed) -> Self {
        Self::Other(error.into())
    }
}

impl From<TypedError> for Error {
    fn from(error: TypedError) -> Self {
        match error {
            TypedError::Other(error) => error,
            TypedError::TooLarge(why) => Self::refused(why),
            TypedError::System { .. } if error.is_full_disk() => {
                Self::host(error).hint("free some disk space; `terrarium gc` shrinks the store")
            }
            TypedError::System { .. } => Self::host(error),
        }
    }
}

/// As [`Context`](crate::Context), but the error keeps its source. A file imports one or the other.
pub(crate) trait TypedContext<T>: Sized {
    /// The message is "cannot `action`: cause".
    fn cannot(self, action: impl fmt::Display) -> TypedResult<T>;

    /// The message is "cannot `verb` `path`: cause".
    fn at(self, verb: &str, path: &Path) -> TypedResult<T> {
        self.cannot(format_args!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> TypedContext<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> TypedResult<T> {
        self.map_err(|source| TypedError::System { action: action.to_string(), source: source.into() })
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use rustix::io::Errno;

    use super::*;

    #[test]
    fn what_the_host_lacks_has_its_cure() {
        let hint = |errno: Errno| Error::from(Err::<(), _>(errno).cannot("write").unwrap_err()).hint;
        for (errno, cure) in
            [(Errno::DQUOT, "disk space"), (Errno::MFILE, "ulimit -n"), (Errno::AGAIN, "ulimit -u")]
        {
            assert!(hint(errno).unwrap().contains(cure));
        }
        assert_eq!(hint(Errno::NOENT), None);
    }

    #[test]
    fn a_failed_system_call_is_the_source() {
        let error = Err::<(), _>(Errno::MFILE).at("open", Path::new("file")).unwrap_err();
        let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.raw_os_error(), Some(Errno::MFILE.raw_os_error()));
    }
}
