/// The way out for an agent that cannot be built again from its weights.
pub(crate) const EXPORT_GRAPH: &str = "Load the agent where it was trained, save model.sess with \
    tf.train.Saver inside model.graph.as_default(), and convert that checkpoint.";
