// Package session is the state machine of one session. It does no I/O and reads no clock. Apply takes the session's
// present state, the Head, and an Input. It returns a Decision: the new head, the events and records to commit with it,
// and the workers to wake afterwards. The engine does the committing and the waking.
//
// Every input is idempotent. A commit that reports a conflict may in fact be our own write whose reply was lost, so the
// engine applies the same input again.
//
// Records are stored as JSON, and a JSON name never changes. So some differ from their field's Go name.
//
// docs/lifecycle.md draws these tables, and testdata has scripts that show them at work.
//
// # A turn
//
//	From             Input                                           To
//	(none)           Accept                                          queued
//	(none)           Accept with a later RunAt; a TimerCall          scheduled
//	scheduled        JobTried, at that time                          queued
//	queued           Claim, once the turns before it ended           running
//	running          Report: only people or clients can go on        waiting
//	waiting          ResolveApproval, PostResult, or a call expires  running
//	running          Report with the exit End                        completed or failed
//	running          Report with Fail; past a budget or limit        failed
//	running          Tick past turn_timeout                          failed
//	queued, running  Claim, after MaxAttempts without progress       failed
//	queued           Claim, with no agent that can run               failed
//	any but ended    Cancel, Delete, Accept with Interrupt           cancelled
//
// ClaimAndReport is a Claim and then a Report, in one commit. Defer is an Accept for a child, a batch or a schedule.
//
// Only scheduled, queued and the three ends are stored in the turn's record. The rest are derived from the head.
//
// # A call
//
//	From                Input                                          To
//	(none)              Report: the gate allows                        Ready
//	(none)              Report: the gate asks                          AwaitingApproval
//	(none)              Report: denied, malformed or duplicate         finished
//	(none)              Report: it would ask, and is past a limit      finished, if that limit denies
//	AwaitingApproval    ResolveApproval: the last allow that it needs  Ready
//	AwaitingApproval    ResolveApproval: any other allow               AwaitingApproval
//	AwaitingApproval    ResolveApproval: deny; or it expires           finished
//	AwaitingApproval    ResolveApproval, if the provider holds it too  Decided
//	Decided             Report with the exit Yield                     Ready or finished
//	Ready               StartCall                                      Started
//	Ready               StartCall, beside an open duplicate            AwaitingOriginal
//	Ready               StartCall, after a finished duplicate          finished
//	Ready               StartCall, beside one in another session       Ready, a little later
//	Ready               StartCall, past a limit                        finished, or AwaitingApproval if the limit asks
//	Ready               StartCall, with too few approvers              AwaitingApproval
//	Ready               StartCall of a timer tool                      finished
//	Ready               StartCall of an agent tool                     AwaitingChild
//	AwaitingChild       ChildReport: the child's turn has ended        finished
//	AwaitingOriginal    the other call finishes                        Ready
//	Started             FinishCall                                     finished
//	Started             FinishCall: an async tool took it              AwaitingResult
//	Started             an idempotent tool fails or is lost            Retrying
//	Retrying            StartCall                                      Started
//	Started             the outcome is unknown                         finished, or AwaitingResolution if AskIfUnknown
//	AwaitingResult      PostResult                                     finished
//	AwaitingResult      it expires: the outcome is unknown             finished, or AwaitingResolution if AskIfUnknown
//	AwaitingCheck       FinishCheck: ok or error; or PostResult        finished
//	AwaitingCheck       no check has an answer; or it expires          finished, or AwaitingResolution if AskIfUnknown
//	AwaitingResolution  PostResult; or it expires                      finished
//	AtProvider          Report with its result                         finished
//	any                 the turn ends                                  finished
//
// In place of Ready, a client's tool goes to AwaitingResult, and a tool that the provider runs goes to AtProvider.
// If its tool has a check, a call whose outcome is unknown first goes to AwaitingCheck.
// A finished call leaves the head, and is then only in the ledger's events.
package session
