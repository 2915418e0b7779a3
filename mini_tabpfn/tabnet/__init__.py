"""TabNet (Arik and Pfister, 2019), with several members trained in one batched pass."""
