//! What is there stays until what replaces it is whole.
