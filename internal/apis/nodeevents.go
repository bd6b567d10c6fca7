package apis

// ReasonTemplateRepairWithheld is the reason of the event about a label or taint that is not put back, for a pod's sake.
const ReasonTemplateRepairWithheld = "TemplateRepairWithheld"
