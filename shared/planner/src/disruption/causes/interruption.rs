//! AWS reclaims a spot instance two minutes after its warning.

use spotfall_model::{NoticeKind, Removal, Step, Timestamp};

use crate::disruption::rules::{Rules, Trigger};
use crate::view::{ClusterView, NodeView};

/// Ending the instance ourselves lowers the group's target. If AWS ends it, the group buys a replacement too.
pub(super) const RULES: Rules =
    Rules { trigger: Trigger::Forced(deadline), revise, ends_before_deadline: true, ..Rules::FORCED };

fn deadline(node: &NodeView, view: &ClusterView) -> Option<Timestamp> {
    view.notice_for(node).filter(|notice| notice.kind == NoticeKind::Interruption).map(|notice| notice.deadline)
}

/// The cordon records the warning's own deadline, and maintenance may come before that.
fn revise(removal: Removal, node: &NodeView, view: &ClusterView) -> Removal {
    let sooner = deadline(node, view).filter(|it| *it < removal.deadline && removal.step != Step::Ending);
    Removal { deadline: sooner.unwrap_or(removal.deadline), ..removal }
}
