// SPDX-License-Identifier: GPL-2.0

//! Properties that try the same cases in every run. `PROPTEST_CASES` sets how many.

macro_rules! properties {
    ($(fn $name:ident($($value:pat in $strategy:expr),+ $(,)?) $body:block)*) => {$(
        #[test]
        fn $name() {
            use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

            let config = Config { failure_persistence: None, ..Config::default() };
            let random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
            let result = TestRunner::new_with_rng(config, random).run(&($($strategy,)+), |($($value,)+)| {
                $body
                Ok(())
            });
            result.unwrap_or_else(|failure| panic!("{failure}"));
        }
    )*};
}

pub(crate) use properties;
