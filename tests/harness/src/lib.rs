//! The crash-test suite that every source and sink passes.
