"""Drop-ins for FlashAttention's layers."""
