"""The process of a lab that stays up."""
