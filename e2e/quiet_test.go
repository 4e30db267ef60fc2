package e2e

import "testing"

// These checks depend on the times that a capacity zone measures, and a busy machine
// looks to it like a slow upstream. So this test is not parallel: they run beside each
// other, and beside none of the tests that keep the processors busy.
func TestOnAQuietMachine(t *testing.T) {
	t.Run("shared slots go by plan", checkSharedSlotsByPlan)
	t.Run("visitors are served in a flood beside instant answers", checkFloodBesideInstantAnswers)
	t.Run("an operator sees a flood and stops it", checkOperatorStopsAFlood)
	t.Run("a restart is no overload", checkRestartUnderAuto)
	t.Run("one client costs others nothing under auto", checkOneClientUnderAuto)
}
