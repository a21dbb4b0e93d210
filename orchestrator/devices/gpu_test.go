package devices

import "testing"

func TestANameWithoutAModelGoesByItsMemory(t *testing.T) {
	vulkan := []GPU{
		{Device: "Vulkan0", Name: "AMD Radeon RX 9070 XT (RADV GFX1201)", MemoryGB: new(15.92)},
		{Device: "Vulkan1", Name: "AMD Radeon Graphics (RADV RAPHAEL_MENDOCINO)", MemoryGB: new(31.0)},
	}
	rocm := []GPU{{Device: "ROCm0", Name: "AMD Radeon Graphics", MemoryGB: new(15.9)}}
	countTwins(vulkan)
	countTwins(rocm)
	if !rocm[0].isCard(vulkan[0]) || rocm[0].isCard(vulkan[1]) {
		t.Errorf("it is the discrete card: %v, and the integrated one: %v", rocm[0].isCard(vulkan[0]), rocm[0].isCard(vulkan[1]))
	}
}
