//! Routes that keep canaries apart from stable instances. Pure.

pub mod traefik;
